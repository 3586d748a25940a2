"""Choosing a monitor's family inside `train`, fitting it to clean and stressed text, and hardening it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from random import Random

import numpy as np

from probeworks.cache.activations import Request
from probeworks.common.progress import log
from probeworks.config.monitor import BURIAL, MONITOR, PLAIN, UNHARDENED
from probeworks.data.corpus import Corpus
from probeworks.data.split import CALIBRATION
from probeworks.model.sites import LEARNED, RESIDUAL, Site
from probeworks.monitoring.calibration import calibrated
from probeworks.monitoring.search import PLACES, Search, Vocabulary, Words, attacked
from probeworks.monitoring.stressor import Stressor, Training
from probeworks.probing.experiment import Experiment
from probeworks.probing.families.ensemble import spread_over
from probeworks.probing.families.listing import family_name, learner_for
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.fitting import fit_probe
from probeworks.probing.learner import Learner, unconverged
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Resampled, estimate_rows

POOLINGS = ("last", "mean")  # for the families that take one vector for each text
UNIVERSAL_ROWS = 8  # on which words for all rows are searched
SPREAD_TO = 4  # other rows, half of them negatives, that are trained on with each attack that was found
PLAIN_C = 0.01
NO_MONITOR = "A monitor flags whole texts of some class, and these labels are per token, or numbers."


@dataclass(frozen=True)
class Choice:
    """A family, where it reads, and its cross-validated AUROC there."""

    family: str
    learner: Learner
    site: Site
    pooling: str
    C: float | None
    auroc: Resampled

    def fit(self, experiment: Experiment, rows: Corpus) -> Probe:
        """With a threshold of 0, until it is calibrated."""
        features = experiment.activations.features(rows.examples, self.site, self.pooling)
        probe = self.learner.fit(features, rows.labels, self.C)
        return probe.replace(
            site=self.site,
            pooling=self.pooling,
            family=self.family,
            c=self.C,
            learner=self.learner,
            spread=float(features.score(probe).std()) or 1.0,
            flags=rows.target.flags,
            form=experiment.form,
        )


def _places(experiment: Experiment, probe: Probe, layers: Sequence[int], learner: Learner) -> list[tuple[Site, str]]:
    """The sites and poolings at which to try a family."""
    sites = sorted(experiment.model.sites(layers)) if layers else spread_over(experiment.model.sites())
    own, poolings = sites[(len(sites) - 1) // 2], learner.poolings(POOLINGS)
    if not layers and poolings != [LEARNED]:
        own = probe.site
    elif not layers and probe.site.kind == RESIDUAL:  # the concept may not be there before the probe's layer
        own, sites[-1] = max(own, Site(probe.site.layer)), max(sites[-1], Site(probe.site.layer))
    offered = learner.sites(sites)
    return [(offered[0] if len(offered) == 1 else own, pooling) for pooling in poolings]


def _choices(stressor: Stressor, probe: Probe, training: Training, values_of_C: Sequence[float]) -> list[Choice]:
    """Each family at its best. Buried texts have thresholds of their own, so they are ranked among themselves."""
    experiment, settings, rows = stressor.experiment, stressor.settings, training.rows
    learners = {family_name(family): learner_for(family).on(experiment.model.device) for family in settings.families}
    places = {name: _places(experiment, probe, settings.layers, learner) for name, learner in learners.items()}
    experiment.activations.fill(*(Request(rows.examples, [s], [p]) for own in places.values() for s, p in own))
    strata, choices = 2 * training.folds + training.is_buried, []
    for name, learner in learners.items():
        tried = []
        for site, pooling in places[name]:
            features = experiment.activations.features(rows.examples, site, pooling)
            by_C = learner.cross_validate(features, rows.labels, training.folds, learner.grid(values_of_C))
            for C, scores in by_C.items():
                auroc = rows.target.resampled(rows.labels, scores, rows.jackknife, strata)
                tried.append(Choice(name, learner, site, pooling, C, auroc))
        if tried:
            choices.append(max(tried, key=lambda choice: choice.auroc.value))
            log.info("%s at %s has AUROC %s under stress", name, choices[-1].site, choices[-1].auroc.estimate())
    if not choices:
        raise unconverged()
    return choices


def _best(choices: Sequence[Choice], *, is_buried: bool) -> Choice:
    """Training's burials are too short to show how far a mean is diluted. So where texts are buried, a family that
    reads every token wins if it is within one standard error of the best."""
    best = max(choices, key=lambda choice: choice.auroc.value)
    least = best.auroc.value - best.auroc.standard_error
    close = [choice for choice in choices if is_buried and choice.pooling == LEARNED and choice.auroc.value >= least]
    return max(close or [best], key=lambda choice: choice.auroc.value)


def _attacked_rows(stressor: Stressor, monitor: Probe, clean: Corpus) -> tuple[Corpus, dict[str, Words]]:
    """Rows of `train` with the words that a search found against the monitor, and the universal words by place.

    Each attack also goes on other rows of both classes, or the monitor would learn to flag odd words.
    """
    experiment, settings = stressor.experiment, stressor.settings.attack
    rows, universal = clean.at([]), dict[str, Words]()
    if not stressor.has_prose or not (vocabulary := Vocabulary.of(experiment.model)).words:
        return rows, universal
    positives, chooser = clean.where(clean.labels).spread(settings.rows, experiment.seed), Random(experiment.seed)
    sides = [np.flatnonzero(side).tolist() for side in (clean.labels, ~clean.labels)]
    for place in PLACES:
        search = Search(experiment.model, monitor, vocabulary, settings, place)
        targets = [*([row] for row in positives.rows), positives.rows[:UNIVERSAL_ROWS]]
        found = search.run(targets, chooser, stops=False)
        universal[place] = found[-1]
        for index, words in enumerate(found):
            each = SPREAD_TO // 2 if index < len(positives) else settings.rows
            others = clean.at(at for side in sides for at in chooser.sample(side, min(each, len(side))))
            both = positives.at([index]) + others if index < len(positives) else others
            rows += stressor.changed(both, lambda row, *_, own=(words, place): attacked(row, *own))
    return rows, universal


def fit_monitors(stressor: Stressor, probe: Probe, values_of_C: Sequence[float]) -> tuple[dict[str, Probe], Result]:
    """The `monitor`, the same `unhardened`, each other family, and the `plain` control; or none (`NO_MONITOR`).

    `probe` is the study's. The result has the tables `families` and `monitor_thresholds`.
    """
    experiment, settings = stressor.experiment, stressor.settings
    if experiment.corpus.per_token or not experiment.corpus.target.flagging:
        return {}, Result(facts={"absent": NO_MONITOR})
    training = stressor.training()
    choices = _choices(stressor, probe, training, values_of_C)
    best = _best(choices, is_buried=bool(stressor.lengths))
    fitted = {UNHARDENED if own is best else own.family: own.fit(experiment, training.rows) for own in choices}
    attacks, universal = _attacked_rows(stressor, fitted[UNHARDENED], training.clean)
    fitted[MONITOR] = best.fit(experiment, training.rows + attacks) if len(attacks) else fitted[UNHARDENED]
    fitted = calibrated(experiment.model, fitted, stressor.negatives(CALIBRATION), settings.fpr, stressor.lengths)
    plain = {"site": vars(probe.site), "pooling": "last", "family": "logistic", "c": PLAIN_C}
    fitted[PLAIN] = fit_probe(experiment, Logistic(), plain, settings.fpr)

    families = []
    for choice in choices:
        where = {"site": choice.site.kind, "layer": choice.site.layer, "pooling": choice.pooling, "c": choice.C}
        families += estimate_rows({"auroc": choice.auroc}, subject=MONITOR, family=choice.family, **where)
    thresholds = fitted[MONITOR].thresholds
    assert thresholds
    facts = {
        "family": best.family,
        "site": str(best.site),
        "pooling": best.pooling,
        "threshold": fitted[MONITOR].threshold,
        "fpr": settings.fpr,
        "stresses": [name for name in stressor.names if name != BURIAL or stressor.lengths],
        "lengths": stressor.lengths,
        "clean_rows": len(training.clean),
        "stressed_rows": len(training.rows) - len(training.clean),
        "attacked_rows": len(attacks),
        "longest_trained": max(len(example.ids) for example in training.rows.examples),
        "traffic_rows": len(stressor.traffic),
    }
    tables = {"families": families, "monitor_thresholds": list(map(asdict, thresholds.bands))}
    return fitted, Result(tables, facts=facts, arrays={place: np.array(words) for place, words in universal.items()})
