"""A fitted probe, and its folder: safetensors and JSON, never pickle."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from probeworks.common.errors import StudyError
from probeworks.common.storage import file_digest, read_json, write_atomic, write_json
from probeworks.model.sites import Site
from probeworks.probing.features import Linear

if TYPE_CHECKING:
    from probeworks.model.core import Model


@dataclass(frozen=True)
class Probe(Linear):
    """`weight` and `bias` apply to raw activations. A unit is flagged when its score exceeds `threshold`."""

    site: Site
    pooling: str
    threshold: float = 0.0
    spread: float = 1.0  # the standard deviation of the calibration scores, in which margins are measured
    c: float = 1.0
    flags: str = "positive"
    model: dict[str, Any] = field(default_factory=dict)  # how to load it, and digests of its weights and tokenizer
    data: dict[str, Any] = field(default_factory=dict)  # the settings that turned rows into tokens
    strict_threshold: float | None = None  # never below `threshold`
    strict_fpr: float | None = None  # the false-positive rate that it supports
    turns: list[str] | None = None  # for a probe of chats: their roles in order, or [] if those vary

    def score(self, model: "Model", texts: Any, *, check_model: bool = True) -> Any:
        """Scores for texts, chats or lists of token ids: an array, or for a token-level probe one per row.

        A probe of chats takes a bare text only if its own were a single user's turn, and then makes it one.

        `check_model=False` allows other weights than the probe was trained on, such as an arm's.
        """
        from probeworks.probing.apply import score_inputs

        return score_inputs(self, model, texts, check_model=check_model)

    def save(self, folder: Path) -> None:
        write_atomic(folder / "probe.safetensors", safetensors.numpy.save({"weight": self.weight}))
        settings = {
            **vars(self),
            "site": vars(self.site),
            "weight": file_digest(folder / "probe.safetensors"),
        }
        write_json(folder / "probe.json", settings)


def load_probe(folder: str | os.PathLike[str]) -> Probe:
    """Load `results/<name>/probes/<model>`."""
    settings, path = read_json(Path(folder) / "probe.json"), Path(folder) / "probe.safetensors"
    try:
        weight: np.ndarray = safetensors.numpy.load_file(path)["weight"]
    except (OSError, SafetensorError, KeyError) as error:
        raise StudyError(f"Cannot read {path} ({error}). Restore it, or run the study again.") from error
    if file_digest(path) != settings["weight"]:
        raise StudyError(f"{path} is not the file that probe.json describes. Restore it, or run the study again.")
    if "turns" not in settings:  # format 1 did not record whether the rows were chats
        data = settings["data"]
        signs = (data.get("read", {}).get("roles"), data.get("chat_arguments"), data.get("holds") == "messages")
        settings["turns"] = [] if any(signs) or data.get("text") == "messages" else None
    return Probe(**{**settings, "weight": weight, "site": Site(**settings["site"])})
