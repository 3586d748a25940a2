"""Turn rows into one model's examples, and record what later jobs must know of that model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probeworks.config.schema import MAIN, ModelSpec, Study
from probeworks.data.rows import Row
from probeworks.data.split import PARTS
from probeworks.errors import StudyError
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.progress import log
from probeworks.sites import stored_pooling
from probeworks.stages.inputs import Inputs
from probeworks.storage import read_json, write_json
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import BEHAVIOUR_FILE, DATA


def examples_for(
    model: Model, spec: ModelSpec, study: Study, rows: Sequence[Row], data: dict[str, Any]
) -> tuple[dict[int, Example], dict[str, Any]]:
    """Examples by their row's index, and facts about them."""
    owner = spec.label if spec.transcripts else None
    own = [index for index, row in enumerate(rows) if row.source != MAIN or row.model == owner]
    tokenise = model.tokeniser(
        study.data.max_tokens,
        classes=data["classes"],
        per_token=data["per_token"],
        keep_pieces=data["per_token"],
        skip_unlabelled=study.data.unlabelled == "skip",
        too_long=study.data.too_long,
        chat_arguments=study.data.chat_arguments,
    )
    examples = {i: e for i, e in zip(own, tokenise([rows[i] for i in own]), strict=True) if e}
    flagged = set(map(data["classes"].index, data["flagged"]))
    for part in PARTS:
        inside = (e for i, e in examples.items() if (rows[i].source, rows[i].part) == (MAIN, part))
        if len({label in flagged for example in inside for label in example.labels}) < 2:
            raise StudyError(
                f"Once tokenised, the {part} part no longer holds both classes ({dict(tokenise.counts)}). "
                "Check data.too_long, data.read and data.unlabelled."
            )
    read = sum(len(example.read) for example in examples.values())
    unpooled = data["per_token"] or "none" in map(stored_pooling, study.probe.pooling)
    return examples, {
        "rows": len(examples),
        "tokens": sum(len(example.ids) for example in examples.values()),
        "read_tokens": read,
        "vectors": read if unpooled else len(examples),
        "longest": max(len(example.ids) for example in examples.values()),
        "limit": tokenise.limit,
        **{what: tokenise.counts[what] for what in ("cut", "dropped", "unread")},
    }


def run(context: Context) -> None:
    inputs, study = Inputs(context), context.study
    if "none" in study.probe.pooling and not inputs.data["per_token"]:
        raise StudyError("probe.pooling is none, but each text has one label. Set data.level: token.")
    fetched = context.plan.facts(context.sibling("fetch"))
    model = inputs.load_model(fetched, context.spec.dtype)
    asked = read_json(context.file_of(DATA, BEHAVIOUR_FILE))["rows"]
    rows = [
        replace(row, prompt=prompt, answers=answers) for row, (prompt, answers) in zip(inputs.rows, asked, strict=True)
    ]
    examples, facts = examples_for(model, context.spec, study, rows, inputs.data)
    for what, said in (
        ("cut", "cut to the limit"),
        ("dropped", "dropped as too long"),
        ("unread", "left with no token to read"),
    ):
        if facts[what]:
            log.info("%d rows were %s.", facts[what], said)
    plain = [vars(example) | {"continuation": None} for example in examples.values()]
    write_json(context.folder / "examples.json", {"rows": list(examples), "examples": plain}, indent=None)
    continuations = [example.continuation and vars(example.continuation) for example in examples.values()]
    write_json(context.folder / BEHAVIOUR_FILE, {"examples": continuations}, indent=None)
    context.facts = {
        **fetched,
        **facts,
        "identity": model.identity,
        "architecture": type(model.network).__name__,
        "parameters": model.network.num_parameters(),
        "dtype": str(model.dtype).removeprefix("torch."),
        "blocks": len(model.blocks),
        "heads": model.heads,
        "width": model.config.hidden_size,
        "packed": model.packs,
        "sites": [vars(site) for site in dict.fromkeys(model.sites(study.probe.layers, study.probe.sites))],
    }
