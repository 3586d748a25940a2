"""Leakage, steering and the attack."""

import numpy as np
from matplotlib.figure import Figure

from probeworks.report.figures.style import BLUE, GREEN, GREY, RED, band, legend_below, panels, points, reference
from probeworks.report.findings import ModelFindings

LEAST_KL = 1e-5  # a log axis cannot show zero


def leakage(model: ModelFindings) -> Figure:
    figure, (left, right) = panels(2, 1.45, width_ratios=[1.25, 1])
    aurocs = {
        "by_row": ("Folds of single rows", (RED, "s")),
        "by_group": ("Folds of whole groups", (BLUE, "o")),
        "with_neighbours": ("Test", (RED, "s")),
        "without_neighbours": ("Test, no neighbours", (BLUE, "o")),
        "coin_flips": ("A coin flip per group", (GREY, "D")),  # in tables of format 1
    }
    differences = {
        "gap": ("Gap, rows less groups", ("black", "o")),
        "lift": ("Lift from neighbours", ("black", "o")),
        "planted_lift": ("Lift of a planted leak" + " (AUROC)" * (model.target.metric != "auroc"), (GREY, "D")),
    }
    table = model.select("leakage")
    for axes, shown in ((left, aurocs), (right, differences)):
        rows = table[table.metric.isin(list(shown))]
        points(axes, rows, [shown[metric][0] for metric in rows.metric], [shown[metric][1] for metric in rows.metric])
    reference(left, x=model.target.chance)
    reference(right, x=0)
    left.set(xlabel=model.metric_name)
    right.set(xlabel="Paired difference")
    right.locator_params(axis="x", nbins=3)
    return figure


def steering(model: ModelFindings) -> Figure:
    has_behaviour = model.has("steering", metric="behaviour")
    figure, (left, right) = panels(2, 2.35)
    directions = {
        "probe": ((BLUE, "o"), "Probe"),
        "mean_difference": ((RED, "s"), "Mean difference"),
        "random": ((GREEN, "^"), "Isotropic"),
    }
    for axes, metric in ((left, "behaviour" if has_behaviour else "score"), (right, "kl")):
        for direction, (style, label) in directions.items():
            rows = model.select("steering", metric=metric, draw=0)
            band(axes, rows[(rows.direction == direction) | (rows.strength == 0)], "strength", style, label)
        nulls = model.select("steering", metric=metric)
        if has_behaviour:
            spread = nulls[(nulls.direction == "permuted") | (nulls.strength == 0)].groupby("strength").value
            axes.fill_between(
                spread.min().index,
                spread.min(),
                spread.max(),
                color=GREY,
                alpha=0.35,
                linewidth=0,
                label="Permuted labels, range",
            )
        axes.set(xlabel="Strength (class-mean distances)")
    reference(left, y=0)
    left.set(
        ylabel=f"Change in {model.target.behaviour_unit}" if has_behaviour else "Change in score",
        title="Behaviour" if has_behaviour else "The probe's score",
    )
    right.set(ylabel="KL (nats)", title="Change in output")
    legend_below(figure)
    return figure


def attack(model: ModelFindings) -> Figure:
    figure, (left, right) = panels(2, 2.25, sharey=True)
    for kind, colour, marker, label in (
        ("attack", RED, "s", "Attack, by KL penalty"),
        ("noise", GREY, "o", "Noise of equal norm"),
    ):
        evasion = model.select("obfuscation", kind=kind, metric="evasion")
        for axes, metric in ((left, "kl"), (right, "relative_norm")):
            x = model.select("obfuscation", kind=kind, metric=metric).value.clip(lower=LEAST_KL).to_numpy()
            axes.vlines(x, evasion.low, evasion.high, color=colour, linewidth=0.7, alpha=0.6)
            axes.plot(x, evasion.value, color=colour, marker=marker, label=label, linestyle="none", markersize=4.5)
            if kind == "attack" and axes is left:
                # Penalties that end at one point share a label, and neighbours' labels lean apart.
                clusters = evasion.assign(x=x).groupby([np.log10(x).round(1), evasion.value.round(1)])
                for rank, (_, point) in enumerate(clusters):
                    text, place = ", ".join(f"{p:g}" for p in point.penalty), (point.x.mean(), point.value.mean())
                    offset = (6 if rank % 2 else -6, 4)
                    axes.annotate(text, place, offset, textcoords="offset points", ha="center", size=7, color=colour)
    reference(left, x=model.result("obfuscation", metric="kl_budget").value, label="KL budget")
    left.set(xscale="log", xlabel="KL from the clean output (nats)", ylabel="Share that evade", ylim=(-0.05, 1.14))
    left.xaxis.set_major_formatter("{x:g}")
    left.minorticks_off()
    right.set(xlabel="Norm of the change ÷ norm of the input", xlim=(0, 1.08 * right.dataLim.xmax))
    legend_below(figure)
    return figure
