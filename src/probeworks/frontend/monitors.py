"""A monitor from Python, with no study file, and new thresholds for a saved one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from probeworks.common.errors import StudyError
from probeworks.common.progress import log
from probeworks.config.loading import parse
from probeworks.config.monitor import MONITOR, Monitor
from probeworks.config.schema import ProbeSettings
from probeworks.data.grouping import group_rows
from probeworks.data.records import Column
from probeworks.data.rows import Row
from probeworks.frontend.api import require_unchanged, standing
from probeworks.frontend.score import model_for
from probeworks.monitoring.calibration import calibrated
from probeworks.monitoring.fitting import NO_MONITOR, fit_monitors
from probeworks.monitoring.stress import stress_test
from probeworks.monitoring.stressor import Stressor
from probeworks.monitoring.text_attack import text_attack
from probeworks.monitoring.traffic import read_traffic, split_traffic
from probeworks.probing.experiment import Experiment
from probeworks.probing.folder import load_probe
from probeworks.probing.form import InputForm
from probeworks.probing.probe import Probe
from probeworks.report.card import ship
from probeworks.results.result import Result


def _traffic(traffic: Any, form: InputForm, text: Column | None, flagged: Sequence[str]) -> list[Row]:
    """From a file, a DataFrame, or a list of texts or chats."""
    if not isinstance(traffic, str | os.PathLike | pd.DataFrame):
        traffic, text = pd.DataFrame({"text": list(traffic)}, dtype=object), "text"
    rows, notes = read_traffic([traffic], form, text, flagged)
    for note in notes:
        log.warning("%s", note)
    return rows


def monitor(experiment: Experiment, probe: Probe, traffic: Any = None, **settings: Any) -> tuple[Probe, Result]:
    """Fit a monitor, and test it beside `probe`: the tables `families`, `monitor_thresholds`, `stress` and
    `text_attack`, and the verdicts `stress` and `text_attack`.

    `traffic` is harmless text: a list, a DataFrame or a file. Takes the other settings of `monitor`.
    """
    require_unchanged(experiment, probe)
    parsed, target, rows = parse(Monitor, settings), experiment.corpus.target, list[Row]()
    if traffic is not None and target.flagging:
        flagged = [target.classes[index] for index in target.flagging.flagged]
        rows = _traffic(traffic, experiment.form, parsed.traffic_text, flagged)
        rows, _ = split_traffic(rows, experiment.corpus.part().rows, flagged, experiment.seed)
    stressor = Stressor(experiment, parsed, rows)
    monitors, result = fit_monitors(stressor, probe, ProbeSettings().c)
    if not monitors:
        raise StudyError(f"This experiment can have no monitor. {NO_MONITOR}")
    universal = {place: tuple(words.tolist()) for place, words in result.arrays.items()}
    result |= stress_test(stressor, probe, monitors) | text_attack(stressor, probe, monitors, universal)
    return monitors[MONITOR], standing(result, experiment, probe)


def calibrate(
    probe: Probe | str | Path,
    traffic: Any,
    *,
    fpr: float | None = None,
    save_to: str | Path | None = None,
    model: Any = None,
    adapter: str | None = None,
    text: Column | None = None,
) -> Probe:
    """The same weights with a threshold for each length, set on harmless `traffic`: a list, a DataFrame or a file.

    `fpr` is by default the monitor's own rate. `save_to` is a new folder. The rest are as for `score`.
    """
    probe = probe if isinstance(probe, Probe) else load_probe(probe)
    if probe.per_token:
        raise StudyError("This probe flags tokens, and thresholds by length are for whole texts.")
    if not probe.target.flagging:
        raise StudyError("This probe predicts numbers, so it has no threshold to set.")
    if save_to is not None and Path(save_to).exists():
        raise StudyError(f"{save_to} exists already. Move it, or choose another name.")
    own = probe.thresholds
    rate = parse(Monitor, {"fpr": fpr} if fpr is not None else {"fpr": own.rate} if own else {}).fpr
    rows = _traffic(traffic, probe.form, text, probe.flags.split(", "))
    for row, group in zip(rows, group_rows(rows).names(rows), strict=True):
        row.group = group
    done = calibrated(model_for(probe, model, adapter), {MONITOR: probe}, rows, rate, own.buried if own else ())
    if save_to is not None:
        ship(Path(save_to), done[MONITOR])
    return done[MONITOR]
