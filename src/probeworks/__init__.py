"""From labelled text and a language model to a paper-ready probe study."""

# Lazy, because Snakemake and the report must not pay for torch.
lazy from probeworks.arms.penalties import Penalty, Units
lazy from probeworks.audits.audit import Audit, Section
lazy from probeworks.common.errors import StudyError
lazy from probeworks.frontend.api import (
    attack,
    audit,
    erase,
    evaluate,
    fit,
    generate,
    measure_heads,
    prepare,
    steer,
    steer_heads,
    sweep,
    train_arm,
)
lazy from probeworks.frontend.check import check
lazy from probeworks.frontend.init import init
lazy from probeworks.frontend.monitors import calibrate, monitor
lazy from probeworks.frontend.score import score
lazy from probeworks.frontend.tokens import tokens
lazy from probeworks.model.extract import extract
lazy from probeworks.model.loading import load_model
lazy from probeworks.probing.experiment import Experiment
lazy from probeworks.probing.features import Features
lazy from probeworks.probing.folder import load_probe
lazy from probeworks.probing.learner import Learner
lazy from probeworks.probing.probe import LinearProbe, Probe
lazy from probeworks.probing.streaming import stream
lazy from probeworks.results.result import Result
lazy from probeworks.stats.verdict import Check, Verdict
lazy from probeworks.workflow.launch import build_report, run
lazy from probeworks.workflow.places import SNAKEFILE

__all__ = [
    "SNAKEFILE",
    "Audit",
    "Check",
    "Experiment",
    "Features",
    "Learner",
    "LinearProbe",
    "Penalty",
    "Probe",
    "Result",
    "Section",
    "StudyError",
    "Units",
    "Verdict",
    "attack",
    "audit",
    "build_report",
    "calibrate",
    "check",
    "erase",
    "evaluate",
    "extract",
    "fit",
    "generate",
    "init",
    "load_model",
    "load_probe",
    "measure_heads",
    "monitor",
    "prepare",
    "run",
    "score",
    "steer",
    "steer_heads",
    "stream",
    "sweep",
    "tokens",
    "train_arm",
]
