"""How well the concept can be read at each site, and which site, pooling and family make the probe."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from probeworks.cache.activations import Request, sequence_key
from probeworks.cache.contents import position_sample
from probeworks.common.errors import StudyError
from probeworks.common.parallel import side_by_side
from probeworks.common.progress import Progress, log
from probeworks.config.schema import ProbeSettings
from probeworks.data.corpus import Corpus
from probeworks.data.target import varies
from probeworks.model.loading import choose_device
from probeworks.model.sites import HEADS, POSITIONS, Site, parts_of, stored_pooling
from probeworks.probing.choice import Cell, choose
from probeworks.probing.experiment import Experiment
from probeworks.probing.families.listing import family_name, learner_for
from probeworks.probing.families.mean_difference import MeanDifference
from probeworks.probing.families.one_head import OneHead
from probeworks.probing.families.sparse import Sparse, ranked_features
from probeworks.probing.features import Features
from probeworks.probing.learner import Grid, Learner, unconverged
from probeworks.results.result import Result
from probeworks.stats.intervals import Jackknife, Resampled, estimate_rows

SHARES = {**POSITIONS, "last": 1.0}
LEAST_VALUES_FOR_GPU = 1 << 24


@dataclass(frozen=True)
class Candidate:
    """A site and pooling, with each family's learner and the values of C to try there."""

    site: Site
    pooling: str
    families: Mapping[str, tuple[Learner, Grid]]
    heads: int = 0  # that lie side by side there, and are each tried alone


def _evaluate(
    candidate: Candidate, features: Features, labels: np.ndarray, folds: np.ndarray, jackknife: Jackknife, device: Any
) -> list[Cell]:
    cells = []
    for family, (learner, grid) in candidate.families.items():
        by_head: dict[int | None, Any]
        if candidate.heads:
            by_head = dict(enumerate(learner.cross_validate_heads(features, candidate.heads, labels, folds, grid)))
        else:
            by_head = {None: learner.cross_validate(features, labels, folds, grid, device)}
        for head, predictions in by_head.items():
            if not predictions:
                log.warning("No %s fit converged at %s with %s pooling.", family, candidate.site, candidate.pooling)
                continue
            C = learner.best(predictions, labels, folds)
            metric = learner.target.resampled(labels, predictions[C], jackknife, folds)
            cells.append(
                Cell(candidate.site, candidate.pooling, family, C, predictions[C].astype(np.float32), metric, head)
            )
    return cells


def cross_validate_all(
    candidates: Sequence[Candidate],
    load: Callable[[Site, str], Features],
    rows: Corpus,
    folds: np.ndarray,
    *,
    processes: int = 1,
    device: Any = None,
) -> list[Cell]:
    """A cell for each candidate and family, holding only about one site's features for each process."""
    calls = ((each, load(each.site, each.pooling), rows.labels, folds, rows.jackknife, device) for each in candidates)
    cells: list[Cell] = []
    progress = Progress(len(candidates), "sites")
    with threadpool_limits(1):  # these products are too small to share, so whole fits run side by side
        for evaluated in side_by_side(_evaluate, calls, 1 if device else min(processes, len(candidates))):
            cells += evaluated
            progress.advance()
    return cells


@dataclass(frozen=True)
class _Sweeper:
    experiment: Experiment
    processes: int
    device: str

    def _gpu(self) -> Any:
        """The model's, if the fits are large enough to repay the solver's trips there and back."""
        about = self.experiment.about
        if min(about["vectors"], self.experiment.parts.most_vectors) * about["width"] < LEAST_VALUES_FOR_GPU:
            return None
        device = choose_device(self.device)
        return device if device.type == "cuda" else None

    def run(self, rows: Corpus, candidates: Sequence[Candidate]) -> list[Cell]:
        activations = self.experiment.activations
        sites, poolings = parts_of([each.site for each in candidates]), {each.pooling for each in candidates}
        together = Request(rows.examples, sorted(sites), sorted(poolings))
        return cross_validate_all(
            candidates,
            lambda site, pooling: activations.features(rows.examples, site, pooling, together),
            rows,
            self.experiment.parts.folds_of(rows),
            processes=self.processes,
            device=self._gpu(),
        )

    def by_quarter(self, rows: Corpus, cells: Sequence[Cell]) -> Iterator[tuple[Site, float, Resampled]]:
        """Where units are tokens: the same probe, on each quarter of the text."""
        shares = [np.arange(1, len(example.read) + 1) / len(example.read) for example in rows.examples]
        quarters = np.ceil(np.concatenate(shares) * 4) / 4
        folds = self.experiment.parts.folds_of(rows)
        for cell in cells:
            for quarter in np.unique(quarters):
                own = quarters == quarter
                if varies(rows.labels[own]):
                    given = rows.labels[own], cell.predictions[own], Jackknife(rows.jackknife.codes[own]), folds[own]
                    yield cell.site, quarter, rows.target.resampled(*given)

    def by_position(
        self, rows: Corpus, cells: Sequence[Cell], learner: Learner, settings: ProbeSettings
    ) -> Iterator[tuple[Site, float, Resampled]]:
        """Where units are rows: a probe on the single token so far through the text."""
        sampled = position_sample(self.experiment.corpus, settings.position_rows)
        rows = rows.where(sequence_key(example) in sampled for example in rows.examples)
        if min(len(set(rows.groups[side])) for side in (rows.positives, ~rows.positives)) < 2:
            return
        # Each site keeps the C of its last token, which is the nearest thing to these. R² is too sensitive for that.
        at_site = {cell.site: cell for cell in sorted(cells, key=lambda cell: cell.pooling == "last")}
        candidates = []
        for site, cell in at_site.items():
            own = learner if cell.head is None else OneHead(learner, cell.head, self.experiment.about["heads"])
            grid = [cell.C] if rows.target.flagging else learner.grid(settings.c)
            candidates += [Candidate(site, position, {cell.family: (own, grid)}) for position in SHARES]
        for cell in self.run(rows, candidates):
            yield cell.site, SHARES[cell.pooling], cell.metric

    def by_size(self, rows: Corpus, cell: Cell, learner: Learner) -> Iterator[dict[str, Any]]:
        """For a sparse family: every k at its chosen site, with the features that it would take from all these rows."""
        features = self.experiment.loader(cell.site, cell.pooling)(rows)
        if cell.head is not None:
            features = features.at(features.head_columns(self.experiment.about["heads"])[cell.head])
        ranked, folds = ranked_features(features, rows.labels), self.experiment.parts.folds_of(rows)
        sizes = sorted({min(size or 1, len(ranked)) for size in learner.grid([])})
        for size, predictions in learner.cross_validate(features, rows.labels, folds, sizes).items():
            reading = {rows.target.metric: rows.target.resampled(rows.labels, predictions, rows.jackknife, folds)}
            where = {"family": cell.family, "site": cell.site.kind, "layer": cell.site.layer, "pooling": cell.pooling}
            chosen = " ".join(map(str, ranked[: int(size or 1)]))
            yield from estimate_rows(reading, **where, k=size, neurons=chosen)


def _best_heads(cells: Sequence[Cell]) -> list[Cell]:
    """One cell for each site and pooling."""
    alike = defaultdict(list)
    for cell in cells:
        alike[cell.site, cell.pooling].append(cell)
    return [max(own, key=lambda cell: cell.metric.value) for own in alike.values()]


def _candidates(
    learners: Mapping[str, Learner],
    sites: Sequence[Site],
    poolings: Sequence[str],
    values_of_C: Sequence[float],
    heads: int,
) -> list[Candidate]:
    families: dict[tuple[Site, str], dict[str, tuple[Learner, Grid]]] = defaultdict(dict)
    for name, learner in learners.items():
        for site in learner.sites(sites):
            for pooling in learner.poolings(poolings):
                families[site, pooling][name] = learner, learner.grid(values_of_C)
    return [Candidate(site, pooling, own, heads * (site.kind == HEADS)) for (site, pooling), own in families.items()]


def sweep(
    experiment: Experiment, sites: Sequence[Site], settings: ProbeSettings, *, processes: int = 1, device: str = "cpu"
) -> Result:
    """Cross-validate each family at each site and pooling, inside `train`. The result's facts hold the choice."""
    target = experiment.corpus.target
    metric = target.metric
    poolings = experiment.corpus.poolings(settings.pooling)
    rows = experiment.parts.sample(tokens="none" in map(stored_pooling, poolings))
    learners = {family_name(family): learner_for(family).aimed_at(target) for family in settings.families}
    tried = {"mean_difference": MeanDifference().aimed_at(target), **learners}  # it is always shown beside the probe
    if rows.per_token and (pooling := [name for name in learners if learners[name].poolings(poolings) != poolings]):
        raise StudyError(f"The family {pooling[0]} gives a text one score, and these labels are per token. Remove it.")
    sweeper = _Sweeper(experiment, processes, device)
    if homeless := [name for name, learner in learners.items() if not learner.sites(sites)]:
        raise StudyError(
            f"The family {homeless[0]} cannot read single heads. Add another of probe.sites, or remove it."
        )
    cells = sweeper.run(rows, _candidates(tried, sites, poolings, settings.c, experiment.about["heads"]))

    by_family = {name: _best_heads([cell for cell in cells if cell.family == name]) for name in tried}
    finalists = [choose(by_family[name], experiment.about["blocks"]) for name in learners if by_family[name]]
    if not finalists:
        raise unconverged()
    chosen = max(finalists, key=lambda cell: cell.metric.value)
    own = by_family[chosen.family]

    def row(cell: Cell) -> dict[str, Any]:
        where = {"site": cell.site.kind, "layer": cell.site.layer, "pooling": cell.pooling}
        where |= {} if cell.head is None else {"head": cell.head}
        return {**estimate_rows({metric: cell.metric}, **where)[0], "c": None, tried[cell.family].setting: cell.C}

    of_heads = [cell for cell in cells if cell.head is not None and cell.family in learners]
    mapped = max(of_heads, key=lambda cell: cell.metric.value, default=chosen).family
    tables: dict[str, Any] = {
        "readability": list(map(row, own)),
        "mean_difference": list(map(row, by_family["mean_difference"])),
        "families": [{"subject": "probe", "family": cell.family, **row(cell)} for cell in finalists],
        "head_probes": [{"family": mapped, **row(cell)} for cell in of_heads if cell.family == mapped],
        "positions": [],
        "sparsity": [],
    }
    for cell in finalists:
        if isinstance(learners[cell.family], Sparse):
            tables["sparsity"] += sweeper.by_size(rows, cell, learners[cell.family])
    if settings.position_rows:
        if rows.per_token:
            readings = sweeper.by_quarter(rows, own)
        else:
            readings = sweeper.by_position(rows, own, learners[chosen.family], settings)
        for site, position, reading in readings:
            if np.isfinite(reading.value):
                where = {"site": site.kind, "layer": site.layer, "position": position}
                tables["positions"] += estimate_rows({metric: reading}, **where)
    choice = {"site": vars(chosen.site), "pooling": chosen.pooling, "family": chosen.family, "c": chosen.C}
    return Result(tables, facts={**choice, "head": chosen.head, "swept_rows": len(rows), "rule": "neighbours"})
