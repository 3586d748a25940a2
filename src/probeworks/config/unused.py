"""Settings that would have no effect, which are refused: whoever wrote one expects it to have some."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from probeworks.common.errors import StudyError
from probeworks.config.base import Settings
from probeworks.config.data import Data
from probeworks.config.schema import Study
from probeworks.model.sites import LAYER_KINDS


def is_set(settings: Settings, key: str) -> bool:
    """Does it differ from its default?"""
    return getattr(settings, key) != type(settings).model_fields[key].default


def refuse_unused(reasons: Iterable[tuple[str, str]]) -> None:
    """`reasons` holds each unused setting's path, and why it has no effect."""
    if problems := [f"{key} has no effect, because {why}. Remove it." for key, why in reasons]:
        raise StudyError("\n".join(problems))


def _in_data(data: Data, path: str, inherited: Data) -> Iterator[tuple[str, str]]:
    def is_own(key: str) -> bool:
        return is_set(data, key) and getattr(data, key) != getattr(inherited, key)

    if data.template or data.chat:
        yield from ((f"{path}.{key}", "a template makes the text") for key in ("text", "holds") if is_own(key))
    if data.first_wrong is not None and is_own("label"):
        yield f"{path}.label", "first_wrong gives each step its label"
    if isinstance(data.text, dict) and is_own("label"):
        yield f"{path}.label", "the keys of a pair are its labels"
    if data.target == "number":
        yield from ((f"{path}.{key}", "the labels are numbers") for key in ("positive", "label_map") if is_own(key))
    elif is_own("decimal"):
        yield f"{path}.decimal", "the labels are classes"
    if data.per_group and data.group is None:
        yield f"{path}.per_group", "no group is named"


def unused_settings(study: Study) -> Iterator[tuple[str, str]]:
    """Those that the study file alone shows to be unused. A stage that is off may keep its settings."""
    yield from _in_data(study.data, "data", Data())
    if study.generate:
        own = [
            key for key in ("label", "target", "first_wrong", "unlabelled", "as_generated") if is_set(study.data, key)
        ]
        own += [f"chat.{key}" for key in ("assistant", "reasoning") if getattr(study.data.chat, key, None)]
        yield from ((f"data.{key}", "the model writes the answer, and its grade is the label") for key in own)
    for name, data in study.transfer.items():
        yield from _in_data(data, f"transfer.{name}", study.data.of_answers() if study.generate else study.data)
        if data.level != study.data.level:
            yield f"transfer.{name}.level", "one probe scores every set, at data.level"
        if data.marks:
            yield f"transfer.{name}.marks", "heads are measured on the study's own data"
        if data.outside_scores and name != study.probe.strict_threshold_on:
            yield f"transfer.{name}.outside_scores", "baselines are scored on the study's own data"
    if study.data.path and all(model.transcripts for model in study.models):
        yield "data.path", "every model reads its own transcripts"
    if is_set(study.probe, "layers") and not set(LAYER_KINDS) & set(study.probe.sites):
        yield "probe.layers", "probe.sites names only modules"
    if study.data.target == "number":
        why = "a probe of numbers flags nothing"
        yield from ((f"probe.{key}", why) for key in ("strict_fpr", "strict_threshold_on") if is_set(study.probe, key))
        yield from [("probe.prefixes", "traces are cut only for classes")] if study.probe.prefixes else []
        yield from [("monitor.traffic", why)] if study.monitor.traffic else []
        yield from [("arms.hold_negatives", "numbers have no negatives")] if study.arms.hold_negatives else []
    if study.monitor.traffic_text is not None and not study.monitor.traffic:
        yield "monitor.traffic_text", "monitor.traffic names no file"
    for model in study.models:
        for key in ("dtype", "device_map", "adapter") if model.activations else ():
            yield from [(f"The {key} of {model.label}", "its activations are given")] if is_set(model, key) else []
        if model.revision and Path(model.name).expanduser().is_dir():
            yield f"The revision of {model.label}", "the model is a folder"
