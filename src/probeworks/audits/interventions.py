"""Steering asks whether the model's answer responds to the concept, and erasure whether it relies on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probeworks.audits.causal import Causal
from probeworks.audits.directions import dose_response, dose_verdict, permuted_directions, steering_verdict
from probeworks.audits.edits import Change, adding, erasing, intervene, steered_behaviour
from probeworks.audits.erasure import erasers, reliance_verdict
from probeworks.data.corpus import Corpus
from probeworks.data.target import Numbers, varies
from probeworks.probing.experiment import Experiment
from probeworks.probing.features import Features, unit
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Estimate, Resampled, estimate_rows
from probeworks.stats.metrics import auroc
from probeworks.stats.verdict import Verdict

CURVE = (0.5, 1.0, 2.0)  # times the deciding strength
NO_KL = 1e-6
COMPETENCE_ROWS = 256
UNREACHED = "No edit at this site reaches a later token, so it cannot change the answer."
Curve = dict[str, dict[float, dict[str, float]]]  # mean changes, by direction, strength and reading


def _steering_obstacle(curve: Curve, strength: float) -> str:
    """Why these edits cannot be judged, if they cannot."""
    own = curve["probe"]
    reach = {at: max(points[at]["kl"] for points in curve.values() if at in points) for at in own}
    growing = [max(reach[scale * strength], reach[-scale * strength]) for scale in CURVE]
    if not own[strength]["score"] > own[0.0]["score"] > own[-strength]["score"]:
        return "The edit did not move the probe's own score, so it did not land."
    # An edit at the last layer changes the next token after the text, but not an answer that comes later.
    answered = max(abs(point.get("behaviour", 1.0)) for points in curve.values() for point in points.values())
    if min(max(growing), answered) <= NO_KL / 100:
        return UNREACHED
    if reach[0.0] > NO_KL or growing[-1] <= growing[0]:
        return "KL from the clean output is not zero without an edit and growing with it, so the edit is suspect."
    return ""


def _erasure_readings(rows: Corpus, edited: dict[str, np.ndarray], index: int) -> dict[str, Resampled]:
    """Of the edit in column `index`. Column 0 is no edit."""
    labels, jackknife = rows.row_labels, rows.row_jackknife
    readings = {"kl": jackknife.mean(edited["kl"][:, index])}
    if varies(labels) and not rows.is_tagged:
        readings["probe_auroc"] = auroc(labels, edited["score"][:, index], jackknife)
    if "behaviour" in edited:
        odds = edited["behaviour"]
        readings["behaviour_auroc"] = auroc(labels, odds[:, index], jackknife)
        readings["behaviour_gap"] = jackknife.class_gap(odds[:, index], labels)
        readings["cost"] = jackknife.class_gap(odds[:, 0] - odds[:, index], labels)
    return readings


def competence(experiment: Experiment, least_rows: int) -> Result:
    """The table `behaviour`: how well the model does it when it is left alone. Empty if the study names none."""
    asked = experiment.parts.test.spread(max(COMPETENCE_ROWS, least_rows), experiment.seed)
    if asked.examples[0].continuation is None:
        return Result()
    leaning, positives = steered_behaviour(experiment.model, asked)[:, 0], asked.row_labels
    # Both, because a model can rank the rows well and still favour one answer.
    readings = {
        "auroc": auroc(positives, leaning, asked.row_jackknife),
        "accuracy": asked.row_jackknife.share((leaning > 0) == positives),
        "margin": asked.row_jackknife.mean(np.where(positives, leaning, -leaning)),
    }
    return Result({"behaviour": estimate_rows(readings, rows=len(asked))})


def behaviour_obstacle(competence: Result) -> str:
    """Why no edit's effect on the behaviour could be judged, if it could not."""
    if not competence.tables:
        return "The study names no behaviour, so there is nothing for an edit to change."
    score = Estimate(*competence.tables["behaviour"].loc[0, list(Estimate._fields)])
    if not score.low > 0.5:
        return f"The model is not above chance on the behaviour (AUROC {score}), so it shows no use of the concept."
    return ""


@dataclass
class Interventions:
    """Edits at one probe's site. They are fitted on `train`, and made on a few test rows."""

    experiment: Experiment
    probe: Probe
    settings: Causal

    def __post_init__(self) -> None:
        parts = self.experiment.parts
        self.train = parts.sample(tokens=self.probe.keeps_tokens)
        self.rows = parts.test.spread(self.settings.rows, parts.seed)
        self.has_behaviour = self.rows.examples[0].continuation is not None

    @cached_property
    def features(self) -> Features:
        return self.experiment.features(self.train, self.probe)

    @cached_property
    def competence(self) -> Result:
        return competence(self.experiment, self.settings.rows)

    def _run(self, changes: list[Change], draws: Sequence[int] = ()) -> dict[str, np.ndarray]:
        """`draws` numbers each change among those of its kind. Only nulls have more than one."""
        nulls = [index for index, draw in enumerate(draws) if draw]
        return intervene(self.experiment.model, self.probe, self.rows.examples, changes, self.rows.target, nulls)

    def _directions(self, difference: np.ndarray) -> dict[str, list[np.ndarray]]:
        """Unit vectors [width], by kind."""
        train, seed = self.train, self.experiment.seed
        generator = np.random.default_rng([seed, 3])
        directions = {
            "probe": [unit(self.probe.direction)],
            "mean_difference": [unit(difference)],
            "random": [unit(generator.normal(size=len(difference))) for _ in range(self.settings.random_directions)],
        }
        if self.has_behaviour:
            count = self.settings.permutations
            directions["permuted"] = permuted_directions(
                self.probe, self.features, train.labels, train.groups, count, seed
            )
        return directions

    def _steer(self) -> tuple[Result, str]:
        """The result, and why no edit here can be judged if steering shows that."""
        facts: dict[str, float] = {"rows": len(self.rows)}
        if self.probe.direction is None:
            reason = "This probe has no single direction to steer along."
            return Result(verdicts=[Verdict("causal", "inconclusive", reason)], facts=facts), ""
        strength, jackknife = self.settings.strength, self.rows.row_jackknife
        difference = self.features.class_difference(self.train.positives)
        facts["class_distance"] = distance = float(np.linalg.norm(difference))
        directions = self._directions(difference)

        steps = [("probe", 0, 0.0)]
        for kind, vectors in directions.items():
            for draw in range(len(vectors)):
                # One random direction gets the whole curve: it shows whether edits here reach the output at all.
                for scale in CURVE if draw == 0 and kind != "permuted" else [1.0]:
                    steps += [(kind, draw, -scale * strength), (kind, draw, scale * strength)]
        model = self.experiment.model
        pushes = [adding(model, at * distance * directions[kind][draw]) for kind, draw, at in steps]
        edited = self._run(pushes, [draw for _, draw, _ in steps])

        table, effect_table, effects = [], [], {}
        curve: Curve = {kind: {} for kind in directions}
        for index, (kind, draw, at) in enumerate(steps):
            moved = {}
            for name, values in edited.items():
                moved[name] = jackknife.mean(values[:, index] if name == "kl" else values[:, index] - values[:, 0])
            table += estimate_rows(moved, direction=kind, draw=draw, strength=at)
            if draw == 0:
                curve[kind][at] = {name: float(mean.value) for name, mean in moved.items()}
            if self.has_behaviour and at == strength:
                opposite = steps.index((kind, draw, -at))
                effects[kind, draw] = jackknife.mean(edited["behaviour"][:, index] - edited["behaviour"][:, opposite])
                effect_table += estimate_rows({"effect": effects[kind, draw]}, direction=kind, draw=draw)

        obstacle = _steering_obstacle(curve, strength) or behaviour_obstacle(self.competence)
        if obstacle:
            verdict = Verdict("causal", "inconclusive", obstacle)
        else:
            nulls = np.array([effect.value for (kind, _), effect in effects.items() if kind == "permuted"])
            verdict = steering_verdict(effects["probe", 0].estimate(), nulls, self.rows.target.behaviour_unit)
        if self.has_behaviour and isinstance(self.rows.target, Numbers):
            doses = sorted(
                (at, index) for index, (kind, _, at) in enumerate(steps) if kind == "probe" and abs(at) <= strength
            )
            follows = dose_response(edited["behaviour"][:, [index for _, index in doses]], jackknife)
            effect_table.append({"direction": "probe", "draw": 0, "metric": "dose_response", **follows._asdict()})
            verdict = verdict if obstacle else dose_verdict(verdict, follows)
        return Result({"steering": table, "steering_effects": effect_table}, [verdict], facts), obstacle

    def _erase(self, obstacle: str) -> Result:
        model, settings = self.experiment.model, self.settings
        if len(self.probe.site.parts) > 1:
            reason = "This probe reads several sites, so there is no single direction to erase."
            return Result(verdicts=[Verdict("reliance", "inconclusive", reason)])
        removals = erasers(
            self.features,
            self.train.positives,
            self.train.groups,
            random=settings.random_directions,
            matched=settings.permutations if self.has_behaviour else 0,
            seed=self.experiment.seed,
        )
        changes = {("nothing", 0): adding(model, np.zeros(1))}
        for kind, each in removals.items():
            changes |= {(kind, draw): erasing(model, eraser) for draw, eraser in enumerate(each)}
        edited = self._run(list(changes.values()), [draw for _, draw in changes])

        table, readings = [], {}
        for index, (kind, draw) in enumerate(changes):
            readings[kind, draw] = _erasure_readings(self.rows, edited, index)
            table += estimate_rows(readings[kind, draw], erased=kind, draw=draw)

        obstacle = obstacle or behaviour_obstacle(self.competence)
        if obstacle:
            verdict = Verdict("reliance", "inconclusive", obstacle)
        else:
            before, after = readings.pop(("nothing", 0)), readings.pop(("concept", 0))
            nulls = np.array([random["cost"].value for random in readings.values()])
            gap = before["behaviour_gap"].value
            verdict = reliance_verdict(
                gap, after["cost"].estimate(), nulls, after["probe_auroc"].estimate(), self.rows.target.behaviour_unit
            )
        return Result({"erasure": table}, [verdict], {"rows": len(self.rows)})

    def _reach_obstacle(self) -> str:
        """Without steering to show it: can a large edit here change the answer at all?"""
        if not self.has_behaviour or len(self.probe.site.parts) > 1:
            return ""
        difference = self.features.class_difference(self.train.positives)
        noise = unit(np.random.default_rng([self.experiment.seed, 3]).normal(size=len(difference)))
        pushes = [0 * difference, difference, noise * np.linalg.norm(difference)]
        odds = self._run([adding(self.experiment.model, self.settings.strength * push) for push in pushes])["behaviour"]
        return UNREACHED if np.abs(odds - odds[:, :1]).max() <= NO_KL / 100 else ""

    def steer(self) -> Result:
        """The tables `steering` and `steering_effects`, and the verdict `causal`."""
        return self._steer()[0] | self.competence

    def erase(self) -> Result:
        """The table `erasure`, and the verdict `reliance`."""
        return self._erase(self._reach_obstacle()) | self.competence

    def steer_and_erase(self) -> Result:
        """Both. Steering also shows whether edits at this site work at all."""
        steered, obstacle = self._steer()
        if self.probe.direction is None:
            obstacle = self._reach_obstacle()
        return steered | self._erase(obstacle) | self.competence
