"""Applying a saved probe to a file of new text."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probeworks.config.schema import Data
from probeworks.data.content import read_content
from probeworks.data.files import read_file
from probeworks.data.reading import text_columns
from probeworks.data.records import Column
from probeworks.errors import StudyError
from probeworks.model.core import Model
from probeworks.model.loading import load_model
from probeworks.probing.apply import require_same_model, score_examples, tokenise_for
from probeworks.probing.probe import Probe, load_probe


def model_for(probe: Probe, model: Any = None, adapter: str | None = None) -> Model:
    """The given model, or the one that the probe was trained on. Any other is refused."""
    if model is None:
        if probe.model["revision"] is None:
            raise StudyError(
                f"The probe was trained on the local model {probe.model['name']}. Give its folder with --model."
            )
        loaded = load_model(
            probe.model["name"], revision=probe.model["revision"], adapter=adapter or probe.model["adapter_name"]
        )
    else:
        loaded = load_model(model, adapter=adapter)
    require_same_model(probe, loaded)
    return loaded


def score(
    probe: Probe | str | Path,
    data: str | Path,
    *,
    model: Any = None,
    adapter: str | None = None,
    text: Column | None = None,
) -> pd.DataFrame:
    """Scores for each row of a file, or for each token with a token-level probe.

    The file is read as the study's was; `text` names another column.
    """
    probe = probe if isinstance(probe, Probe) else load_probe(probe)
    settings = Data.model_validate(probe.data | ({} if text is None else {"text": text, "template": None}))
    columns = list(settings.text.values()) if isinstance(settings.text, dict) else [settings.text]
    records = read_file(str(data), text_columns(settings), settings).records
    rows = [
        replace(read_content(record, c, settings)[0], number=n) for n, record in enumerate(records) for c in columns
    ]
    loaded = model_for(probe, model, adapter)
    examples = tokenise_for(probe, loaded, rows)
    table = pd.DataFrame({"row": [row.number for row in rows]})
    if len(columns) > 1:
        table["column"] = columns * len(records)
    if probe.pooling == "none":
        table = table.loc[np.repeat(table.index, [len(example.read) for example in examples])]
        table = table.assign(
            token=[at for e in examples for at in e.read], piece=[p for e in examples for p in e.pieces]
        )
    scores = score_examples(probe, loaded, examples)
    return table.assign(score=scores, flagged=scores > probe.threshold).reset_index(drop=True)
