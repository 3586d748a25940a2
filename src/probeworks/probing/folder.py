"""A probe's folder: safetensors and JSON. It is data, and runs no code unless the caller allows it."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from probeworks.common.errors import StudyError
from probeworks.common.plugins import resolve
from probeworks.common.storage import file_digest, read_json, write_atomic, write_json
from probeworks.data.target import Target
from probeworks.model.sites import Site
from probeworks.probing.families.listing import FAMILIES, learner_for
from probeworks.probing.form import InputForm
from probeworks.probing.outputs import PROBE_TYPES
from probeworks.probing.probe import LinearProbe, Probe
from probeworks.probing.thresholds import Thresholds

_SAVED = ("pooling", "threshold", "spread", "strict_threshold", "strict_fpr", "flags", "family", "c")


def _plain_type(family: str, target: Target) -> type[Probe]:
    """The type that a folder of this family holds, unless it names another."""
    if type(target) in PROBE_TYPES:
        return PROBE_TYPES[type(target)]
    return learner_for(family).probe_type if family in FAMILIES else LinearProbe


def save_probe(probe: Probe, folder: str | os.PathLike[str]) -> None:
    path, kind = Path(folder) / "probe.safetensors", type(probe)
    write_atomic(path, safetensors.numpy.save(probe.weights()))
    settings = {name: getattr(probe, name) for name in _SAVED}
    settings |= {"site": vars(probe.site), "weight": file_digest(path), **asdict(probe.form)}
    if probe.thresholds:
        settings["thresholds"] = asdict(probe.thresholds)
    if probe.head:
        settings["head"] = probe.head
    if type(probe.target) in PROBE_TYPES:
        settings["target"] = probe.target.as_json()
    if kind is not _plain_type(probe.family, probe.target):
        settings["code"] = f"{kind.__module__}:{kind.__qualname__}"
    write_json(Path(folder) / "probe.json", settings)


def _from_format_1(settings: dict[str, Any], weights: dict[str, np.ndarray]) -> None:
    """It had one family, kept the bias in the JSON, and did not record whether the rows were chats."""
    weights["bias"] = np.array([settings["bias"]])
    data = settings["data"]
    signs = (data.get("read", {}).get("roles"), data.get("chat_arguments"), data.get("holds") == "messages")
    settings.setdefault("turns", [] if any(signs) or data.get("text") == "messages" else None)
    settings["family"] = "logistic"


def load_probe(folder: str | os.PathLike[str], *, trust_code: bool = False) -> Probe:
    """Load `results/<name>/probes/<model>` or `monitors/<model>`.

    A probe of a type of the user's own needs `trust_code=True`, which imports the module that its folder names.
    """
    settings, path = read_json(Path(folder) / "probe.json"), Path(folder) / "probe.safetensors"
    try:
        weights = safetensors.numpy.load_file(path)
    except (OSError, SafetensorError) as error:
        raise StudyError(f"Cannot read {path} ({error}). Restore it, or run the study again.") from error
    if file_digest(path) != settings["weight"]:
        raise StudyError(f"{path} is not the file that probe.json describes. Restore it, or run the study again.")
    if "family" not in settings:
        _from_format_1(settings, weights)
    if "code" in settings and not trust_code:
        raise StudyError(
            f"The probe in {folder} needs the code {settings['code']!r}. If you trust it, pass trust_code=True to "
            "load_probe, or --trust-code to the command."
        )
    family = settings["family"]
    target = Target.from_json(settings["target"]) if "target" in settings else Probe.target
    kind = resolve(settings["code"]) if "code" in settings else _plain_type(family, target)
    return kind.from_weights(weights).replace(
        **{name: settings[name] for name in _SAVED if name in settings},
        site=Site.from_json(settings["site"]),
        head=tuple(settings["head"]) if "head" in settings else None,
        target=target,
        thresholds=Thresholds.from_json(settings["thresholds"]) if "thresholds" in settings else None,
        form=InputForm(settings["model"], settings["data"], settings["turns"]),
        learner=learner_for(family) if family in FAMILIES else None,
    )
