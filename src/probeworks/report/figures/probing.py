"""Where the concept is readable, and how well."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from probeworks.report.figures.style import (
    BLUE,
    GREY,
    ORANGE,
    SERIES,
    band,
    drawable,
    legend_below,
    panels,
    points,
    reference,
    whole_ticks,
)
from probeworks.report.findings import ModelFindings, decimal
from probeworks.report.names import readable_name


def layers(model: ModelFindings) -> Figure:
    figure, (left, right) = panels(2, 2.55, width_ratios=[1.45, 1])
    table, probe = model.select("readability"), model.probe
    for style, ((site, pooling), rows) in zip(itertools.cycle(SERIES), table.groupby(["site", "pooling"], sort=False)):
        where = "" if table.site.nunique() == 1 else ", best head" if site == "head" else f", {drawable(site)}"
        band(left, rows, "layer", style, readable_name(pooling) + where)
    chosen = {"site": probe.site, "pooling": probe.pooling}
    simple = model.select("mean_difference", **chosen).sort_values("layer")
    left.plot(simple.layer, simple.value, color=GREY, linestyle="--", linewidth=0.9, label="Mean difference")
    value = model.result("readability", layer=probe.layer, **chosen).value
    left.plot(probe.layer, value, "o", markersize=9, color="black", fillstyle="none", label="Chosen")
    reference(left, y=model.target.chance, label="Chance")
    left.set(xlabel="Layer", ylabel=model.metric_name, title="Cross-validated in train")
    whole_ticks(left.xaxis)
    rows = (
        model.select("metrics", metric=model.target.metric)
        .query("subject not in ('control_task', 'monitor')")
        .sort_values("value", ascending=False)
    )
    styles = [(BLUE, "o") if subject == "probe" else (GREY, "o") for subject in rows.subject]
    points(right, rows, [drawable(readable_name(subject), 18) for subject in rows.subject], styles)
    reference(right, x=model.target.chance)
    right.set(xlabel=model.metric_name, title="On test")
    right.set_xlim(left=max(right.get_xlim()[0], -1))  # R² has no lower bound
    left.set_ylim(bottom=max(left.get_ylim()[0], -1))
    legend_below(figure, 5 if table.site.nunique() == 1 and table.pooling.nunique() < 3 else 3)
    return figure


def positions(model: ModelFindings) -> Figure:
    figure, (axes,) = panels(1, 1.55)
    grid = model.select("positions", site=model.probe.site).pivot_table("value", "position", "layer")
    mesh = axes.pcolormesh(grid.to_numpy(), cmap="cividis", vmin=model.target.chance, vmax=1)
    if grid.shape[1] <= 16:
        for (row, column), value in np.ndenumerate(grid.to_numpy()):
            colour = "black" if mesh.norm(value) > 0.56 else "white"
            axes.text(column + 0.5, row + 0.5, decimal(value, 2), ha="center", va="center", color=colour, size=6.5)
    step = max(grid.shape[1] // 12, 1)
    axes.set_xticks(np.arange(grid.shape[1])[::step] + 0.5, grid.columns[::step])
    axes.set_yticks(np.arange(len(grid)) + 0.5, [f"{share:.0%}" for share in grid.index])
    axes.set(xlabel="Layer", ylabel="Through the text")
    axes.grid(visible=False)
    figure.colorbar(mesh, label=model.metric_name, extend="min", pad=0.02, aspect=10)
    return figure


def prefixes(model: ModelFindings) -> Figure:
    figure, (axes,) = panels(1, 2.6)
    lines = {"auroc": "Probe", "tfidf_auroc": "TF-IDF", "within_group_auroc": "Probe, within groups"}
    for style, (metric, label) in zip(SERIES, lines.items(), strict=False):
        if model.has("prefixes", metric=metric):
            band(axes, model.select("prefixes", metric=metric), "share", style, label)
    refitted = model.select("prefixes", metric="refit_auroc")
    axes.plot(refitted.share, refitted.value, color=BLUE, linestyle="--", linewidth=0.9, label="Probe, refitted")
    for row in model.rows("metrics", subject="prompt_only", metric="auroc"):
        axes.axhline(row.value, color=GREY, linestyle="-.", linewidth=0.9, label="Prompt only")
    for row in model.rows("prefixes", metric="first_flagged"):
        axes.axvline(row.value, color=ORANGE, linewidth=0.9, label="First flagged (median)")
    reference(axes, y=0.5, label="Chance")
    axes.set(xlabel="Share of the read tokens seen", ylabel="Test AUROC", xlim=(0, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend_below(figure)
    return figure


def curves(model: ModelFindings) -> Figure:
    figure, (roc, precision, calibration) = panels(3, 1.95)

    def metric(name: str) -> float:
        return model.result("metrics", subject="probe", metric=name).value

    for axes, name, point in (
        (roc, "roc", ("fpr", "recall")),
        (precision, "precision_recall", ("recall", "precision")),
    ):
        rows = model.select("curves", curve=name)
        axes.plot(rows.x, rows.y, color=BLUE)
        axes.plot(*map(metric, point), "o", color="black", markersize=4.5)
    reference(precision, y=model.result("metrics", subject="probe", metric="average_precision").chance)
    bins = model.select("calibration")
    calibration.vlines(bins.probability, bins.low, bins.high, color=BLUE, linewidth=0.8)
    calibration.plot(bins.probability, bins.value, "o", color=BLUE)
    for axes in (roc, calibration):
        axes.plot([0, 1], [0, 1], color="black", linestyle=":", linewidth=0.8)
    roc.set(xlabel="False-positive rate", ylabel="Recall", title="ROC")
    precision.set(xlabel="Recall", ylabel="Precision", title="Precision and recall")
    calibration.set(xlabel="Predicted probability", ylabel="Share positive", title="Calibration")
    for axes in figure.axes:
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return figure


def depth(models: Sequence[ModelFindings]) -> Figure:
    figure, (axes,) = panels(1, 2.4)
    for style, model in zip(itertools.cycle(SERIES), models):
        probe = model.probe
        rows = model.select("readability", site=probe.site, pooling=probe.pooling)
        band(axes, rows.assign(depth=rows.layer / probe.blocks), "depth", style, drawable(model.name))
        axes.plot(
            probe.layer / probe.blocks,
            rows[rows.layer == probe.layer].value,
            "o",
            markersize=9,
            color="black",
            fillstyle="none",
        )
    reference(axes, y=models[0].target.chance, label="Chance")
    axes.set(xlabel="Relative depth (layer ÷ blocks)", ylabel=f"{models[0].metric_name}, cross-validated")
    legend_below(figure)
    return figure
