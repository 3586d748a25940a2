"""Applying a saved probe to a file or a DataFrame of new text."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probeworks.common.errors import StudyError
from probeworks.data.records import Column, Sheet
from probeworks.model.core import Model
from probeworks.model.loading import load_model
from probeworks.probing.folder import load_probe
from probeworks.probing.probe import Probe


def model_for(probe: Probe, model: Any = None, adapter: str | None = None) -> Model:
    """The given model, or the one that the probe was trained on. Any other is refused."""
    trained_on = probe.form.model
    if model is None:
        if trained_on["revision"] is None:
            raise StudyError(
                f"The probe was trained on the local model {trained_on['name']}. Give its folder with --model."
            )
        loaded = load_model(
            trained_on["name"], revision=trained_on["revision"], adapter=adapter or trained_on["adapter_name"]
        )
    else:
        loaded = load_model(model, adapter=adapter)
    probe.form.require_same(loaded)
    return loaded


def _own_columns(sheet: Sheet) -> pd.DataFrame:
    """The cells as the file holds them."""
    cells = [[record[column] for column in sheet.columns] for record in sheet.records]
    table = pd.DataFrame(cells, columns=sheet.columns, dtype=object)
    return table.loc[:, [column != "" or table.iloc[:, at].any() for at, column in enumerate(sheet.columns)]]


def _beside(own: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """An input column that has the name of an added one is kept, as `input_<name>`."""
    names = {}
    for column in own.columns.intersection(added.columns):
        names[column] = f"input_{column}"
        while names[column] in own.columns:
            names[column] = f"input_{names[column]}"
    repeated = own.rename(columns=names).iloc[added.row]
    return repeated.assign(**{column: added[column].to_numpy() for column in added})


def score(
    probe: Probe | str | Path,
    data: str | Path | pd.DataFrame,
    *,
    model: Any = None,
    adapter: str | None = None,
    text: Column | None = None,
) -> pd.DataFrame:
    """The input's own columns, then `row`, `score` and `flagged`: a line for each row, or with a token-level probe
    for each token. A DataFrame keeps its index, unless `data.each` unnests it.

    Many classes add `predicted`. Numbers have it, or `predicted_<column>` for several, in place of `flagged`.
    The input is read as the study's data was; `text` names another column.
    """
    probe = probe if isinstance(probe, Probe) else load_probe(probe)
    settings, (sheet, rows) = probe.form.settings, probe.form.read(data, text)
    columns = list(settings.text.values()) if isinstance(settings.text, dict) and text is None else []
    keeps_index = isinstance(data, pd.DataFrame) and not settings.each
    own = data if keeps_index else _own_columns(sheet)
    rows = list(map(probe.form.as_trained, rows))
    loaded = model_for(probe, model, adapter)
    examples = probe.form.examples(loaded, rows)
    table = pd.DataFrame({"row": np.array([row.number for row in rows], int)})
    if len(columns) > 1:
        table["column"] = columns * len(sheet.records)
    if probe.per_token:
        table = table.loc[np.repeat(table.index, [len(example.read) for example in examples])]
        table = table.assign(
            token=[at for e in examples for at in e.read], piece=[p for e in examples for p in e.pieces]
        )
    scored = _beside(own, table.assign(**probe.columns(loaded, examples)))
    return scored if keeps_index else scored.reset_index(drop=True)
