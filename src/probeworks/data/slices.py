"""Test readings, broken down by the columns of `data.slices`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from probeworks.config.schema import MAIN
from probeworks.data.corpus import Corpus
from probeworks.stats.intervals import Resampled
from probeworks.stats.margins import LEAST_SLICE_GROUPS

Read = Callable[[Corpus, np.ndarray], Mapping[str, Resampled]]  # from a slice's rows, and its mask [unit] among all


def slice_rows(rows: Corpus, read: Read, prefix: str = "") -> Iterator[dict[str, Any]]:
    """Rows of slices.csv, with `prefix` before each metric. One that rests on too few groups has no number."""
    source = f"{rows.rows[0].source}:" if len(rows) and rows.rows[0].source != MAIN else ""
    for column in rows.rows[0].slices if len(rows) else ():
        values = np.array([row.slices[column] for row in rows.rows], object)
        for value in sorted(set(values)):
            inside = rows.where(values == value)
            groups = len(set(inside.row_groups))
            for metric, reading in read(inside, (values == value)[rows.owners]).items():
                bearing = groups if reading.trials is None else reading.trials
                is_known = bearing >= LEAST_SLICE_GROUPS and np.isfinite(reading.value)
                estimate = reading.estimate()._asdict() if is_known else dict.fromkeys(("value", "low", "high"), np.nan)
                where = {"column": source + column, "slice": value, "metric": prefix + metric}
                yield {**where, **estimate, "rows": len(inside), "groups": groups}
