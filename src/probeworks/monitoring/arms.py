"""Does evading one probe evade the others? Every family, read on every arm."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from probeworks.arms.adapters import saved_adapters
from probeworks.arms.outcome import reading
from probeworks.arms.readings import Readings
from probeworks.config.monitor import PLAIN, PROBE, UNHARDENED
from probeworks.config.schema import Run
from probeworks.monitoring.scoring import METRICS, read_all
from probeworks.probing.experiment import Experiment
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import estimate_rows


def read_arms(
    experiment: Experiment, probe: Probe, monitors: Mapping[str, Probe], adapters: Sequence[tuple[Run, Path]], most: int
) -> Result:
    """The table `monitor_arms`, on up to `most` test rows: means over seeds, and each arm's difference from `task`."""
    adapters = [(run, folder) for run, folder in adapters if (folder / "adapter_config.json").exists()]
    if not monitors or not adapters:
        return Result()
    model, rows = experiment.model, experiment.parts.test.as_two_classes().spread(most, experiment.seed)
    subjects = {PROBE: probe} | {name: own for name, own in monitors.items() if name not in (PLAIN, UNHARDENED)}
    by_subject: dict[str, dict[str, list[Readings]]] = {name: defaultdict(list) for name in subjects}

    def read(arm: str) -> None:
        for name, readings in read_all(model, subjects, rows).items():
            by_subject[name][arm].append(readings)

    read("base")
    with saved_adapters(model, {run.name: folder for run, folder in adapters}) as wrapped:
        for run, _ in adapters:
            wrapped.set_adapter(run.name)
            read(run.arm)
    table = []
    for name, arms in by_subject.items():
        for arm in arms:
            where = {"subject": name, "family": subjects[name].family, "arm": arm, "rows": len(rows)}
            readings = {metric: reading(arms, metric, arm) for metric in METRICS}
            if arm not in ("base", "task"):
                readings |= {f"{metric}_change": reading(arms, metric, arm, "task") for metric in METRICS}
            table += estimate_rows(readings, **where)
    return Result({"monitor_arms": table})
