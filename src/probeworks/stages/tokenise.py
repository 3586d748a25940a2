"""Turn rows into one model's examples, and record what later jobs must know of that model."""

from dataclasses import replace

from probeworks.common.errors import StudyError
from probeworks.common.progress import log
from probeworks.common.storage import read_json, write_json
from probeworks.model.examples import examples_for
from probeworks.stages.inputs import Inputs
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import BEHAVIOUR_FILE, DATA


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
    sites = list(dict.fromkeys(model.sites(study.probe.layers, study.probe.sites)))
    context.facts = {
        **fetched,
        **facts,
        "identity": model.identity,
        "tokenizer": model.tokenizer_identity,
        "architecture": type(model.network).__name__,
        "parameters": model.network.num_parameters(),
        "dtype": str(model.dtype).removeprefix("torch."),
        "blocks": len(model.blocks),
        "heads": model.heads,
        "width": model.config.hidden_size,
        "packed": model.packs,
        "sites": [vars(site) for site in sites],
        "site_widths": [model.width_of(site.kind) for site in sites],
    }
