"""The three arms, and the heads."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probeworks.report.figures.style import (
    ARM_STYLES,
    BLUE,
    RED,
    SERIES,
    band,
    drawable,
    legend_below,
    panels,
    points,
    reference,
    whole_ticks,
)
from probeworks.report.findings import ModelFindings
from probeworks.report.names import readable_name


def _readings(model: ModelFindings) -> list[str]:
    return [*model.arm_metrics, "task_accuracy"]


def _styles(model: ModelFindings) -> dict[str, tuple[str, str]]:
    """A colour and marker for each arm, with the study's own last."""
    extra = [arm for arm in model.select("arm_means").arm.unique() if arm not in ARM_STYLES]
    return ARM_STYLES | dict(zip(extra, itertools.cycle(SERIES[3:])))


def arm_readings(model: ModelFindings) -> Figure:
    styles = _styles(model)
    figure, row = panels(4, 0.6 + 0.2 * len(styles), sharey=True)
    for axes, metric in zip(row, _readings(model), strict=True):
        means = model.select("arm_means", metric=metric)
        points(axes, means, [arm.capitalize() for arm in means.arm], [styles[arm] for arm in means.arm])
        seeds = model.select("arms", metric=metric).query("arm != 'base'")
        axes.plot(
            seeds.value, [list(means.arm).index(arm) + 0.3 for arm in seeds.arm], "|", color="black", markersize=3.5
        )
        if metric.endswith("auroc"):
            reference(axes, x=0.5)
            axes.set_xlim(min(means.low.min(), 0.5) - 0.04, 1.02)
        axes.set(title=readable_name(metric))
        axes.locator_params(axis="x", nbins=3)
    return figure


def arm_curves(model: ModelFindings) -> Figure:
    figure, row = panels(4, 1.8)
    for axes, metric in zip(row, (*model.arm_metrics[:2], "task_loss", "kl"), strict=True):
        rows = model.select("arm_curves", metric=metric)
        for arm, style in list(_styles(model).items())[1:]:
            steps = rows[rows.arm.isin(["base", arm])].groupby("step").value.agg(value="mean", low="min", high="max")
            band(axes, steps.reset_index(), "step", style, arm.capitalize())
        axes.set(title=readable_name(metric), xlabel="Step")
        whole_ticks(axes.xaxis, 3)
        axes.locator_params(axis="y", nbins=4)
    legend_below(figure)
    return figure


def arm_scores(model: ModelFindings) -> Figure:
    threshold = model.monitor["threshold"] if model.adversary == "monitor" else model.probe.threshold
    words = ("Negatives", "Positives", "Threshold", "score")
    negatives, positives, line, reading = words if model.target.flagging else ("Low", "High", "Mean", "prediction")
    figure, row = panels(len(_styles(model)), 1.7, sharex=True, sharey=True)
    for axes, arm in zip(row, _styles(model), strict=True):
        for positive, colour, label in ((False, BLUE, negatives), (True, RED, positives)):
            bins = model.select("arm_scores", arm=arm, positive=positive)
            edges = [*bins.start, bins.end.iloc[-1]]
            axes.stairs(
                bins.share,
                edges,
                color=colour,
                label=label,
                fill=not positive,
                alpha=1 if positive else 0.35,
                linewidth=1.1,
            )
        reference(axes, x=threshold, label=line)
        axes.set(title=arm.capitalize(), xlabel=f"Frozen {reading}")
    row[0].set(ylabel="Share")
    legend_below(figure)
    return figure


def arm_sweep(model: ModelFindings) -> Figure:
    figure, row = panels(4, 1.6)
    for axes, metric in zip(row, _readings(model), strict=True):
        band(axes, model.select("arm_sweep", metric=metric), "weight", ARM_STYLES["evade"], "Evade")
        axes.set(title=readable_name(metric), xlabel="Evasion weight")
    return figure


def _head_map(figure: Figure, axes: Axes, rows: pd.DataFrame, title: str, *, signed: bool) -> None:
    grid = rows.pivot_table("value", "layer", "head")
    grid = grid.reindex(range(grid.index.min(), grid.index.max() + 1))
    limit = float(np.nanmax(np.abs(grid.to_numpy()))) or 1.0
    colours: dict = {"cmap": "RdBu_r", "vmin": -limit} if signed else {"cmap": "cividis", "vmin": 0}
    mesh = axes.pcolormesh(
        np.arange(grid.shape[1] + 1) - 0.5,
        np.r_[grid.index, grid.index[-1] + 1] - 0.5,
        grid.to_numpy(),
        vmax=limit,
        **colours,
    )
    figure.colorbar(mesh, ax=axes, pad=0.02, aspect=14).ax.locator_params(nbins=4)
    axes.set(title=title, xlabel="Head", ylabel="Layer")
    axes.grid(visible=False)
    for axis in (axes.xaxis, axes.yaxis):
        whole_ticks(axis, 4)


def heads(model: ModelFindings) -> Figure:
    base = model.select("heads", arm="base")
    known = list(base.metric.unique())
    marks = [metric for metric in known if metric.startswith("attention_to_mark_")]
    wanted = [*marks[:2], "contribution_gap", "attention_to_text", "previous_token", "entropy"]
    figure, row = panels(3, 1.8)
    for axes, metric in zip(row, [metric for metric in wanted if metric in known], strict=False):
        _head_map(
            figure,
            axes,
            base[base.metric == metric],
            drawable(readable_name(metric), 24),
            signed="contribution" in metric,
        )
    return figure


def head_changes(model: ModelFindings) -> Figure:
    figure, row = panels(3, 1.8)
    metric = "contribution" if model.has("head_changes", metric="contribution") else "output_norm"
    for axes, (arm, shown) in zip(
        row, (("evade", metric), ("control", metric), ("evade", "attention_to_text")), strict=True
    ):
        rows = model.select("head_changes", arm=arm, metric=shown)
        _head_map(figure, axes, rows, f"{arm.capitalize()}: {readable_name(shown).lower()}", signed=True)
        significant = rows[rows.significant]
        axes.plot(
            significant["head"],
            significant.layer,
            "o",
            color="black",
            markeredgecolor="white",
            markeredgewidth=0.4,
            markersize=3,
        )
    # The two arms share a colour scale, or the control's noise would look as large as the effect.
    limit = max(axes.collections[0].get_clim()[1] for axes in row[:2])
    for axes in row[:2]:
        axes.collections[0].set_clim(-limit, limit)
    return figure
