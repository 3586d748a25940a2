"""Means over rows for each head, and changes between arms with false-discovery control."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from probeworks.data.corpus import Corpus
from probeworks.data.target import varies
from probeworks.stats.intervals import Resampled, across_seeds
from probeworks.stats.margins import FALSE_DISCOVERY_RATE


def head_means(readings: Mapping[str, np.ndarray], rows: Corpus) -> dict[str, Resampled]:
    """[layer, head] means. Attention to a mark is averaged over the rows that have it."""
    means = {}
    for metric, values in readings.items():
        mark = metric.removeprefix("attention_to_mark_")
        present = np.array([bool(example.marks.get(mark)) or mark == metric for example in rows.examples])
        if values.ndim == 3 and present.any():
            means[metric] = rows.row_jackknife.ratio(values, present)
    if "contribution" in readings and varies(rows.row_labels):
        positive, negative = (
            rows.row_jackknife.ratio(readings["contribution"] * side[:, None, None], side)
            for side in (rows.row_labels, ~rows.row_labels)
        )
        means["contribution_gap"] = positive - negative
    return means


def _by_head(metric: str, exists: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    layer, head = np.nonzero(exists)
    return pd.DataFrame({"layer": layer, "head": head, "metric": metric, **{n: v[exists] for n, v in columns.items()}})


def head_table(means: Mapping[str, Resampled], exists: np.ndarray, below_probe: np.ndarray) -> pd.DataFrame:
    """The masks are [layer, head]: heads that exist, and those that can contribute to the probe."""
    return pd.concat(
        _by_head(metric, exists & below_probe if "contribution" in metric else exists, value=mean.value)
        for metric, mean in means.items()
    )


def change_table(
    changes: Sequence[Mapping[str, Resampled]], movable: np.ndarray, below_probe: np.ndarray
) -> pd.DataFrame:
    """From each seed's paired differences. Benjamini-Hochberg runs over all heads and metrics at once."""
    tables = []
    for metric in changes[0]:
        change = across_seeds([seed[metric] for seed in changes])
        half, heads = change.half_width(), movable & below_probe if "contribution" in metric else movable
        tables.append(
            _by_head(
                metric,
                heads,
                value=change.value,
                low=change.value - half,
                high=change.value + half,
                p=change.p_value(),
            )
        )
    table = pd.concat(tables, ignore_index=True)
    table["q"] = false_discovery_control(table.p.fillna(1.0))
    return table.assign(significant=table.q <= FALSE_DISCOVERY_RATE).drop(columns="p")
