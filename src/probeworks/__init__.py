"""From labelled text and a language model to a paper-ready linear-probe study."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probeworks.audits.stream import stream
    from probeworks.common.errors import StudyError
    from probeworks.frontend.check import check
    from probeworks.frontend.init import init
    from probeworks.frontend.score import score
    from probeworks.model.extract import extract
    from probeworks.model.loading import load_model
    from probeworks.probing.probe import load_probe
    from probeworks.workflow.launch import build_report, run

__all__ = [
    "StudyError",
    "build_report",
    "check",
    "extract",
    "init",
    "load_model",
    "load_probe",
    "run",
    "score",
    "stream",
]

# Imported on first use: scheduling and the report must not pay for torch.
_HOMES = {
    "StudyError": "common.errors",
    "build_report": "workflow.launch",
    "check": "frontend.check",
    "extract": "model.extract",
    "init": "frontend.init",
    "load_model": "model.loading",
    "load_probe": "probing.probe",
    "run": "workflow.launch",
    "score": "frontend.score",
    "stream": "audits.stream",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'probeworks' has no attribute {name!r}")
    return getattr(import_module(f"probeworks.{_HOMES[name]}"), name)
