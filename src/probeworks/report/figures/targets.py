"""Predictions against the truth, for numbers and for many classes."""

import math
import re

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probeworks.report.figures.style import BLUE, drawable, panels
from probeworks.report.findings import ModelFindings, decimal

MOST_POINTS, MOST_PANELS, MOST_WRITTEN = 4000, 6, 12


def _columns(model: ModelFindings) -> dict[str, pd.DataFrame]:
    """For each label column, `label` and `score` as numbers, of the same evenly spaced units."""
    columns = {}
    for name, rows in model.select("predictions").groupby("column", sort=False):
        columns[name] = rows[["label", "score"]].astype(float).iloc[:: math.ceil(len(rows) / MOST_POINTS)]
    return columns


def _scatter(axes: Axes, x: pd.Series, y: pd.Series, colour: object) -> None:
    size = np.clip(3000 / len(x), 1.5, 12)
    axes.scatter(x, y, size, color=colour, alpha=0.6, linewidths=0, rasterized=len(x) > 500)


def predicted(model: ModelFindings) -> Figure:
    columns = list(_columns(model).items())[:MOST_PANELS]
    across = min(len(columns), 3)
    figure, row = panels(across, 2.2 * math.ceil(len(columns) / across), math.ceil(len(columns) / across))
    for axes, (name, rows) in zip(row, columns, strict=False):
        _scatter(axes, rows.label, rows.score, BLUE)
        axes.axline((rows.label.mean(),) * 2, slope=1, color="black", linestyle=":", linewidth=0.8)
        r2 = model.result("numbers", column=name, metric="r2")
        axes.set(xlabel="True", ylabel="Predicted", title=f"{drawable(name, 18)}: R² {decimal(r2.value, 2)}")
        axes.set_box_aspect(1 if len(columns) == 1 else None)
    for axes in row[len(columns) :]:
        axes.set_visible(False)
    return figure


def number_map(model: ModelFindings) -> Figure:
    """Of two columns. Each unit has the colour of its true place, in both panels."""
    columns = _columns(model)
    across, up = sorted(columns, key=lambda name: bool(re.search(r"(\b|_)lat", name.lower())))  # north is up
    x, y = columns[across], columns[up]
    east, north = (rows.label.rank(pct=True).to_numpy() for rows in (x, y))
    colours = np.column_stack([0.1 + 0.85 * east, 0.15 + 0.6 * north, 0.9 - 0.85 * east])
    figure, row = panels(2, 2.1, sharex=True, sharey=True)
    for axes, shown, title in zip(row, ("label", "score"), ("True", "Predicted"), strict=True):
        _scatter(axes, x[shown], y[shown], colours)
        axes.set(title=title, xlabel=drawable(across))
    row[0].set(ylabel=drawable(up))
    return figure


def confusion(model: ModelFindings) -> Figure:
    table = model.select("confusion")
    shares, units = (table.pivot_table(own, "label", "predicted", sort=False) for own in ("share", "units"))
    figure, (axes,) = panels(1, min(1.6 + 0.22 * len(shares), 5.2))
    image = axes.pcolormesh(shares.to_numpy(), cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(units.to_numpy()) if len(shares) <= MOST_WRITTEN else ():
        colour = "white" if shares.iloc[row, column] > 0.55 else "black"
        axes.text(column + 0.5, row + 0.5, f"{count:,.0f}", ha="center", va="center", color=colour, size=6.5)
    size = 7.5 if len(shares) <= 20 else 4.5
    true, said = ([drawable(name, 18) for name in names] for names in (shares.index, shares.columns))
    axes.set_xticks(np.arange(len(said)) + 0.5, said, rotation=40, ha="right", rotation_mode="anchor", size=size)
    axes.set_yticks(np.arange(len(true)) + 0.5, true, size=size)
    axes.set(xlabel="Predicted", ylabel="True", ylim=(len(true), 0))
    axes.grid(visible=False)
    figure.colorbar(image, label="Share of the true class", pad=0.02)
    return figure
