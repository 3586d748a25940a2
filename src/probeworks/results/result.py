"""What a measurement returns, and the file in which one rule hands it to the next."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probeworks.common.storage import read_json, write_json
from probeworks.stats.verdict import Verdict


@dataclass
class Result:
    """`tables` holds DataFrames by name, and can be given lists of rows. One with no rows is left out.

    `facts` go into the manifest, and `arrays` only to later measurements. `provenance` says what computed it.
    """

    tables: dict[str, Any] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        frames = {name: pd.DataFrame(rows) for name, rows in self.tables.items()}
        self.tables = {name: frame for name, frame in frames.items() if len(frame)}

    def __or__(self, other: Result) -> Result:
        """Both results as one. A table that both have gets the rows of both."""
        tables = self.tables | other.tables
        for name in self.tables.keys() & other.tables.keys():
            tables[name] = pd.concat([self.tables[name], other.tables[name]], ignore_index=True)
        return Result(tables, self.verdicts + other.verdicts, self.facts | other.facts, self.arrays | other.arrays)

    def verdict(self, check: str) -> Verdict:
        """Of the check with this name."""
        return {verdict.check: verdict for verdict in self.verdicts}[check]

    def save(self, path: str | Path) -> None:
        content = {
            "provenance": self.provenance,
            "facts": self.facts,
            "verdicts": [vars(verdict) for verdict in self.verdicts],
            "tables": {name: table.to_dict("list") for name, table in self.tables.items()},
            "arrays": {name: (str(array.dtype), array.tolist()) for name, array in self.arrays.items()},
        }
        write_json(Path(path), content, indent=None, allow_nan=True)  # an interval can be unbounded

    @staticmethod
    def load(path: str | Path) -> Result:
        stored = read_json(Path(path))
        verdicts = [Verdict(**verdict) for verdict in stored["verdicts"]]
        arrays = {name: np.array(values, dtype) for name, (dtype, values) in stored["arrays"].items()}
        return Result(stored["tables"], verdicts, stored["facts"], arrays, stored["provenance"])
