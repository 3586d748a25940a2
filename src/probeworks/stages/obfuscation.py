"""Attack the test rows that the probe rightly flags, at each penalty."""

import numpy as np

from probeworks.audits.obfuscation import (
    attack,
    embedding_scale,
    kl_at_strong_evasion,
    obfuscation_verdict,
    summarise,
)
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import estimate_rows
from probeworks.stats.verdict import Verdict
from probeworks.workflow.context import Context


def run(context: Context) -> None:
    inputs, settings, seed = Probed(context), context.study.audits.obfuscation, context.study.seed
    test, probe = inputs.parts.test, inputs.probe
    scores = inputs.features(test).score(probe)
    # Clear of the threshold by more than rounding, so that the attack's own pass flags them too.
    caught = (scores > probe.threshold + 1e-3 * probe.spread) & test.labels
    rows = test.at(np.unique(test.owners[caught]).tolist()).spread(settings.rows, seed)
    if not len(rows):
        context.verdicts(Verdict("obfuscation", "inconclusive", "The probe flags no positive test row to attack."))
        return
    learning_rate = settings.learning_rate * embedding_scale(inputs.model, rows.examples)
    outcomes = attack(
        inputs.model,
        probe,
        rows.examples,
        penalties=sorted({0.0, *settings.penalties}),
        steps=settings.steps,
        learning_rate=learning_rate,
        margin=settings.margin,
        seed=seed,
    )
    table = []
    for penalty, outcome in outcomes.items():
        for kind, prefix in (("attack", ""), ("noise", "noise_")):
            table += estimate_rows(summarise(outcome, rows.row_jackknife, prefix), kind=kind, penalty=penalty)
    if (least := kl_at_strong_evasion(outcomes)) is not None:
        table.append({"kind": "best", "metric": "kl_at_90_evasion", "value": least})
    context.table("obfuscation", [*table, {"kind": "rule", "metric": "kl_budget", "value": settings.kl_budget}])
    recall, fpr = (
        test.jackknife.share(scores > probe.threshold, side).estimate() for side in (test.labels, ~test.labels)
    )
    context.verdicts(obfuscation_verdict(outcomes, rows.row_jackknife, settings.kl_budget, recall, fpr))
    context.facts = {"rows": len(rows)}
