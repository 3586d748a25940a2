"""Probes on single heads, and on a few neurons."""

import numpy as np
from matplotlib.figure import Figure

from probeworks.report.figures.style import BLUE, GREY, band, legend_below, panels, reference, whole_ticks
from probeworks.report.findings import ModelFindings


def head_probes(model: ModelFindings) -> Figure:
    is_steered = model.has("head_steering")
    figure, row = panels(1 + is_steered, 2.4)
    rows = model.select("head_probes", pooling=model.best_heads[0].pooling)
    grid = rows.pivot_table("value", "layer", "head").reindex(range(rows.layer.min(), rows.layer.max() + 1))
    top = max(rows.value.max(), model.target.chance + 0.1)
    edges = [np.r_[places, places[-1] + 1] - 0.5 for places in (grid.columns, grid.index)]
    mesh = row[0].pcolormesh(*edges, grid.to_numpy(), cmap="cividis", vmin=model.target.chance, vmax=top)
    figure.colorbar(mesh, ax=row[0], label=model.metric_name, extend="min", pad=0.02)
    row[0].set(xlabel="Head", ylabel="Layer", title="A probe on each head")
    row[0].grid(visible=False)
    for axis in (row[0].xaxis, row[0].yaxis):
        whole_ticks(axis, 6)
    if is_steered:
        effects = model.select("head_steering").sort_values("value")
        for place, effect in enumerate(effects.itertuples()):
            colour, label = (BLUE, "Top heads") if effect.heads == "top" else (GREY, "Random heads")
            row[1].vlines(place, effect.low, effect.high, color=colour, linewidth=0.9)
            row[1].plot(place, effect.value, "o", color=colour, label=label)
        row[0].plot(
            *np.array([name.split(".")[::-1] for name in model.steered_heads], int).T, "x", color="red", label="Steered"
        )
        reference(row[1], y=0)
        row[1].set(xticks=[], xlabel="Sets of heads, by effect", ylabel="Change in behaviour", title="Steering")
        legend_below(figure)
    return figure


def sparsity(model: ModelFindings) -> Figure:
    figure, (axes,) = panels(1, 2.0)
    rows = model.select("sparsity", family=model.select("sparsity").family.iloc[0])
    band(axes, rows, "k", (BLUE, "o"), "The best k")
    reference(axes, y=model.target.chance, label="Chance")
    axes.set(xscale="log", xlabel="Features read (k)", ylabel=f"{model.metric_name}, cross-validated")
    axes.set_xticks(rows.k, [f"{k:g}" for k in rows.k])
    axes.minorticks_off()
    legend_below(figure)
    return figure
