"""Sweep sites, poolings and positions inside `train`, and choose where the probe reads."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from probeworks.cache.contents import position_sample
from probeworks.cache.store import sequence_key
from probeworks.model.sites import POSITIONS, Site, stored_pooling
from probeworks.probing.corpus import Corpus
from probeworks.probing.readability import Candidate, Cell, choose, sweep
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import Resampled, estimate_rows
from probeworks.stats.metrics import auroc
from probeworks.workflow.context import Context

SHARES = {**POSITIONS, "last": 1.0}
LEAST_VALUES_FOR_GPU = 1 << 24


def _device(inputs: Probed) -> Any:
    """The model's GPU, if the fits are large enough to repay the solver's trips there and back."""
    if min(inputs.about["vectors"], inputs.study.probe.sweep_vectors) * inputs.about["width"] < LEAST_VALUES_FOR_GPU:
        return None
    from probeworks.model.loading import choose_device

    device = choose_device(inputs.context.spec.device)
    return device if device.type == "cuda" else None


def _sweep(inputs: Probed, rows: Corpus, candidates: Sequence[Candidate]) -> list[Cell]:
    store = inputs.store
    store.usual = (
        sorted({site for site, _, _ in candidates}),
        sorted({pooling for _, pooling, _ in candidates}),
    )
    return sweep(
        candidates,
        lambda site, pooling: store.features(rows.examples, site, pooling),
        rows.labels,
        inputs.parts.folds_of(rows),
        rows.jackknife,
        processes=inputs.context.threads,
        device=_device(inputs),
    )


def _by_position(inputs: Probed, rows: Corpus, cells: Sequence[Cell]) -> Iterator[tuple[Site, float, Resampled]]:
    if rows.per_token:  # the same probe, on each quarter of the text
        quarter = np.concatenate([np.ceil(np.arange(1, len(e.read) + 1) / len(e.read) * 4) / 4 for e in rows.examples])
        folds = inputs.parts.folds_of(rows)
        for cell in cells:
            for share in np.unique(quarter):
                # Other quarters are put in folds that hold a single class, and so form no pairs.
                strata = np.where(quarter == share, folds, -1 - rows.labels)
                yield cell.site, share, auroc(rows.labels, cell.scores, rows.jackknife, folds=strata)
        return
    sampled = position_sample(inputs.corpus, inputs.study.probe.position_rows)
    rows = rows.where(sequence_key(example) in sampled for example in rows.examples)
    if min(len(set(rows.groups[side])) for side in (rows.labels, ~rows.labels)) >= 2:
        grid = {cell.site: cell.C for cell in sorted(cells, key=lambda cell: cell.pooling == "last")}
        for cell in _sweep(inputs, rows, [(site, at, [c]) for site, c in grid.items() for at in SHARES]):
            yield cell.site, SHARES[cell.pooling], cell.auroc


def _where(site: Site) -> dict[str, Any]:
    return {"site": site.kind, "layer": site.layer}


def run(context: Context) -> None:
    inputs, settings = Probed(context), context.study.probe
    rows = inputs.parts.sample(tokens="none" in map(stored_pooling, inputs.poolings))
    cells = _sweep(inputs, rows, [(site, pooling, settings.c) for site in inputs.sites for pooling in inputs.poolings])
    chosen = choose(cells, inputs.about["blocks"])
    for name, found in (("readability", "auroc"), ("mean_difference", "mean_difference_auroc")):
        table = [estimate_rows({"auroc": getattr(c, found)}, **_where(c.site), pooling=c.pooling)[0] for c in cells]
        context.table(
            name,
            [{**row, "c": c.C} if found == "auroc" else row for row, c in zip(table, cells, strict=True)],
        )
    if settings.position_rows:
        found_at = [entry for entry in _by_position(inputs, rows, cells) if np.isfinite(entry[2].value)]
        context.table(
            "positions",
            [estimate_rows({"auroc": found}, **_where(site), position=at)[0] for site, at, found in found_at],
        )
    context.facts = {
        "site": vars(chosen.site),
        "pooling": chosen.pooling,
        "c": chosen.C,
        "swept_rows": len(rows),
    }
