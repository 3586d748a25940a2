"""A study's rows as one model's examples, each source under its own length limit and template arguments."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from probeworks.common.errors import StudyError
from probeworks.common.progress import log
from probeworks.config.data import READING_SETTINGS
from probeworks.config.schema import MAIN, ModelSpec, Study
from probeworks.config.slices import take
from probeworks.data.corpus import Corpus
from probeworks.data.rows import Row
from probeworks.data.split import PARTS, TEST, TRAIN, part_sizes
from probeworks.data.target import Target, varies
from probeworks.model.chat_tokens import CHAT_COUNTS
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.loading import load_skeleton
from probeworks.model.sites import stored_pooling
from probeworks.model.tokenise import Tokeniser

_LOSSES = {"cut": "cut to the limit", "dropped": "dropped as too long", "unread": "left with no token to read"}


def _tokenised(
    model: Model, spec: ModelSpec, study: Study, rows: Sequence[Row], data: dict[str, Any]
) -> tuple[dict[int, Example], dict[str, Tokeniser]]:
    """Examples by their row's index, and each source's tokeniser with its counts."""
    owner = spec.label if spec.transcripts else None
    examples: dict[int, Example] = {}
    tokenisers = {}
    for source, settings in study.sources.items():
        own = [i for i, row in enumerate(rows) if row.source == source and (source != MAIN or row.model == owner)]
        tokenisers[source] = tokenise = model.tokeniser(
            settings.max_tokens,
            classes=data["classes"],
            per_token=data["per_token"],
            keep_pieces=data["per_token"],
            skip_unlabelled=settings.unlabelled == "skip",
            too_long=settings.too_long,
            chat_arguments=settings.chat_arguments,
            as_generated=settings.as_generated,
        )
        examples |= {i: example for i, example in zip(own, tokenise([rows[i] for i in own]), strict=True) if example}
    return examples, tokenisers


def mark_windows(rows: Sequence[Row], study: Study, data: dict[str, Any], loaded: Model | None = None) -> None:
    """Give each row the part of its text that every model sees. Rows that differ only outside it are the same."""
    for spec in study.models:
        examples, _ = _tokenised(loaded or load_skeleton(spec), spec, study, rows, data)
        for index, example in examples.items():
            start, end = rows[index].window or example.seen
            rows[index].window = max(start, example.seen[0]), min(end, example.seen[1])


def _reading(study: Study, data: dict[str, Any]) -> dict[str, Any]:
    reading = take(study.data, READING_SETTINGS)
    if data["tagged"] and reading["holds"] == "auto":  # new text has no tags to show that a list is words
        reading["holds"] = "words"
    return reading


def corpus_for(
    model: Model, spec: ModelSpec, study: Study, rows: Sequence[Row], data: dict[str, Any]
) -> tuple[Corpus, dict[str, Any]]:
    """The rows that this model reads, tokenised, and facts about them. `data` holds the dataset's facts."""
    if "none" in study.probe.pooling and not data["per_token"]:
        raise StudyError("probe.pooling is none, but each text has one label. Set data.level: token.")
    examples, tokenisers = _tokenised(model, spec, study, rows, data)
    counts = tokenisers[MAIN].counts
    corpus = Corpus(
        [rows[index] for index in examples],
        list(examples.values()),
        Target.from_facts(data),
        data["per_token"],
        _reading(study, data),
        data["crossings"],
        tuple(study.transfer),
    )
    for part in PARTS if corpus.target.flagging else (TRAIN, TEST):
        if not varies(corpus.as_two_classes().part(part).labels):
            raise StudyError(
                f"Once tokenised, the {part} part no longer holds both classes, or two values ({dict(counts)}). "
                "Check data.too_long, data.read and data.unlabelled."
            )
    read = sum(len(example.read) for example in examples.values())
    unpooled = data["per_token"] or "none" in map(stored_pooling, study.probe.pooling)
    kept = {source: [rows[i] for i in examples if rows[i].source == source] for source in study.sources}
    class_rows = Counter(name for row in kept[MAIN] for name in row.classes)
    for what, said in _LOSSES.items():
        if counts[what]:
            log.info("%d rows were %s.", counts[what], said)
    return corpus, {
        "rows": len(examples),
        "tokens": sum(len(example.ids) for example in examples.values()),
        "read_tokens": read,
        "vectors": read if unpooled else len(examples),
        "longest": max(len(example.ids) for example in examples.values()),
        "limit": tokenisers[MAIN].limit,
        **{what: counts[what] for what in (*_LOSSES, *CHAT_COUNTS)},
        # The rows that this model's numbers rest on, which can be fewer than the file's.
        "used": {
            "rows": len(kept[MAIN]),
            "groups": len({row.group for row in kept[MAIN]}),
            "class_rows": {name: class_rows[name] for name in data["class_rows"]},
            "parts": part_sizes(kept[MAIN]),
            "transfer": {
                name: {"rows": len(kept[name]), "overlapping": sum(row.overlaps for row in kept[name])}
                for name in study.transfer
            },
        },
    }
