"""Edits at the probe's site. Steering asks whether the answer responds to the concept, and erasure whether it
relies on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.audits.directions import permuted_directions, steering_verdict, unit
from probeworks.audits.erasure import Eraser, erasers, reliance_verdict
from probeworks.config.schema import Causal
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import checkpoint, forward
from probeworks.model.layout import Batch
from probeworks.model.outputs import Requests, choice_log_probs, preference
from probeworks.model.passes import gather
from probeworks.model.sites import ATTENTION, MLP, RESIDUAL
from probeworks.probing.corpus import Corpus
from probeworks.probing.features import Features
from probeworks.probing.fit import mean_difference
from probeworks.probing.monitor import Monitor
from probeworks.probing.probe import Probe
from probeworks.stats.intervals import Estimate, Resampled, estimate_rows
from probeworks.stats.metrics import auroc
from probeworks.stats.verdict import Verdict

CURVE = (0.5, 1.0, 2.0)  # times the deciding strength
NO_KL = 1e-6
Change = Callable[[Tensor], Tensor]  # from the site's values to what is added to them


def _on_device(model: Model, vector: np.ndarray) -> Tensor:
    return torch.tensor(vector, dtype=torch.float32, device=model.device)


def adding(model: Model, vector: np.ndarray) -> Change:
    added = _on_device(model, vector)
    return lambda _: added


def erasing(model: Model, eraser: Eraser) -> Change:
    centre, read, write = (_on_device(model, vector) for vector in vars(eraser).values())
    return lambda values: -((values - centre) @ read)[:, None] * write


def behaviour_odds(model: Model, examples: Sequence[Example], flagged: int) -> np.ndarray:
    """With no edit."""

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        requests = Requests(batch)
        answers = requests.answers()
        log_probs = forward(model, batch, predict=requests.slots, among=requests.among).log_probs
        return {"behaviour": preference(choice_log_probs(answers, log_probs, batch), flagged)}

    return gather(model, examples, work, continued=True)["behaviour"]


def intervene(
    model: Model, probe: Probe, examples: Sequence[Example], changes: Sequence[Change], flagged: int = 0
) -> dict[str, np.ndarray]:
    """Apply each change at every read token. Gives [example, change] arrays of the probe's `score`, the
    `kl` from the unchanged output and, where there are continuations, the `behaviour`."""
    monitor, site = Monitor(probe, model.device), probe.site
    # The pass can start at the site's block. A module path may lie at a block's very end, so one earlier.
    first = max(min(site.layer - (site.kind not in (RESIDUAL, ATTENTION, MLP)), len(model.blocks) - 1), 0)

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        requests = Requests(batch)
        outputs = requests.outputs(per_token=False)
        answers = requests.answers() if examples[0].continuation else None
        how: dict[str, Any] = {"predict": requests.slots, "start": checkpoint(model, batch, first)}
        clean, found = forward(model, batch, **how).log_probs, []
        for change in changes:
            edits = {site: lambda values, change=change: values + change(values) * batch.is_read}
            trace = forward(
                model, batch, read=[site], reduce=lambda v: monitor.row_scores(v, batch), edits=edits, **how
            )
            found.append({"score": trace.values[site], "kl": outputs.mean_kl(clean, trace.log_probs)})
            if answers:
                found[-1]["behaviour"] = preference(choice_log_probs(answers, trace.log_probs, batch), flagged)
        return {name: torch.stack([one[name] for one in found], dim=1) for name in found[0]}

    return gather(model, examples, work, continued=True)


@dataclass
class CausalAudit:
    distance: float
    verdicts: list[Verdict] = field(default_factory=list)
    steering: list[dict[str, Any]] = field(default_factory=list)
    effects: list[dict[str, Any]] = field(default_factory=list)
    erasure: list[dict[str, Any]] = field(default_factory=list)


def _obstacle(curve: dict[str, dict[float, dict[str, float]]], strength: float, competence: Estimate | None) -> str:
    """Why steering cannot be judged, if it cannot. `curve` holds means by direction and strength."""
    own = curve["probe"]
    reach = {at: max(points[at]["kl"] for points in curve.values() if at in points) for at in own}
    growing = [max(reach[at * strength], reach[-at * strength]) for at in CURVE]
    if not own[strength]["score"] > own[0.0]["score"] > own[-strength]["score"]:
        return "The edit did not move the probe's own score, so it did not land."
    # An edit at the last layer changes the next token after the text, but not an answer that comes later.
    answered = max(abs(point.get("behaviour", 1.0)) for points in curve.values() for point in points.values())
    if min(max(growing), answered) <= NO_KL / 100:
        return "No edit at this site reaches a later token, so it cannot change the answer."
    if reach[0.0] > NO_KL or growing[-1] <= growing[0]:
        return "KL from the clean output is not zero without an edit and growing with it, so the edit is suspect."
    if competence is None:
        return "The study names no behaviour, so there is nothing for an edit to change."
    if competence.low <= 0.5:
        return (
            f"The model is not above chance on the behaviour (AUROC {competence}), so it shows no use of the concept."
        )
    return ""


def _erasure_readings(rows: Corpus, found: dict[str, np.ndarray], index: int) -> dict[str, Resampled]:
    """Of the edit in column `index`. Column 0 is no edit."""
    labels, jackknife = rows.row_labels, rows.row_jackknife
    readings = {"kl": jackknife.mean(found["kl"][:, index])}
    if not labels.all() and rows.rows[0].tags is None:
        readings["probe_auroc"] = auroc(labels, found["score"][:, index], jackknife)
    if "behaviour" in found:
        odds = found["behaviour"]
        readings["behaviour_auroc"] = auroc(labels, odds[:, index], jackknife)
        readings["behaviour_gap"] = jackknife.class_gap(odds[:, index], labels)
        readings["cost"] = jackknife.class_gap(odds[:, 0] - odds[:, index], labels)
    return readings


def audit_causal(
    model: Model,
    probe: Probe,
    train: Corpus,
    features: Features,
    rows: Corpus,
    competence: Estimate | None,
    settings: Causal,
    seed: int,
) -> CausalAudit:
    """`features` are those of `train`; `rows` are steered; `competence` is the behaviour's own AUROC."""
    generator, strength = np.random.default_rng([seed, 3]), settings.strength
    difference = mean_difference(features, train.labels).weight
    distance = float(np.linalg.norm(difference))
    isotropic = [unit(generator.normal(size=len(difference))) for _ in range(settings.random_directions)]
    directions = {"probe": [unit(probe.weight)], "mean_difference": [unit(difference)], "random": isotropic}
    if competence:
        directions["permuted"] = permuted_directions(
            features, train.labels, train.groups, probe.c, settings.permutations, seed
        )
    plan = [("probe", 0, 0.0)] + [
        (kind, draw, sign * scale * strength)
        for kind, vectors in directions.items()
        for draw in range(len(vectors))
        # One random direction gets the whole curve: it shows whether edits here reach the output at all.
        for scale in (CURVE if draw == 0 and kind != "permuted" else [1.0])
        for sign in (-1, 1)
    ]
    changes = [adding(model, at * distance * directions[kind][draw]) for kind, draw, at in plan]
    matched = settings.permutations if competence else 0
    removals = erasers(features, train.labels, train.groups, random=len(isotropic), matched=matched, seed=seed)
    erased = {("nothing", 0): 0}
    for kind, each in removals.items():
        for draw, eraser in enumerate(each):
            erased[kind, draw] = len(changes)
            changes.append(erasing(model, eraser))
    found = intervene(model, probe, rows.examples, changes, rows.flagged[0])

    jackknife, column = rows.row_jackknife, {step: index for index, step in enumerate(plan)}
    audit = CausalAudit(distance)
    curve: dict[str, dict[float, dict[str, float]]] = {kind: {} for kind in directions}
    for (kind, draw, at), index in column.items():
        moved = {
            name: jackknife.mean(values[:, index] - (name != "kl") * values[:, 0]) for name, values in found.items()
        }
        audit.steering += estimate_rows(moved, direction=kind, draw=draw, strength=at)
        if draw == 0:
            curve[kind][at] = {name: float(mean.value) for name, mean in moved.items()}
        if competence and at == strength:
            effect = found["behaviour"][:, index] - found["behaviour"][:, column[kind, draw, -at]]
            audit.effects += estimate_rows({"effect": jackknife.mean(effect)}, direction=kind, draw=draw)
    readings = {key: _erasure_readings(rows, found, index) for key, index in erased.items()}
    for (kind, draw), own in readings.items():
        audit.erasure += estimate_rows(own, erased=kind, draw=draw)

    if obstacle := _obstacle(curve, strength, competence):
        audit.verdicts = [Verdict(check, "inconclusive", obstacle) for check in ("causal", "reliance")]
        return audit
    steered = Estimate(*(audit.effects[0][key] for key in Estimate._fields))
    permuted = np.array([row["value"] for row in audit.effects if row["direction"] == "permuted"])
    before, after = readings.pop(("nothing", 0)), readings.pop(("concept", 0))
    costs = np.array([own["cost"].value for own in readings.values()])
    audit.verdicts = [
        steering_verdict(steered, permuted),
        reliance_verdict(
            before["behaviour_gap"].value, after["cost"].estimate(), costs, after["probe_auroc"].estimate()
        ),
    ]
    return audit
