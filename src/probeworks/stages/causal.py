"""Steer and erase the concept at the probe's site."""

from probeworks.audits.causal import audit_causal, behaviour_odds
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import estimate_rows
from probeworks.stats.metrics import auroc
from probeworks.workflow.context import Context

COMPETENCE_ROWS = 256


def run(context: Context) -> None:
    inputs, study = Probed(context), context.study
    model, probe, test, competence = inputs.model, inputs.probe, inputs.parts.test, None
    if study.behaviour:
        asked = test.spread(max(COMPETENCE_ROWS, study.audits.causal.rows), study.seed)
        odds = behaviour_odds(model, asked.examples, test.flagged[0])
        # Both, because a model can rank the rows well and still favour one answer.
        readings = {
            "auroc": auroc(asked.row_labels, odds, asked.row_jackknife),
            "accuracy": asked.row_jackknife.share((odds > 0) == asked.row_labels),
        }
        context.table("behaviour", estimate_rows(readings, rows=len(asked)))
        competence = readings["auroc"].estimate()
    train, rows = (
        inputs.parts.sample(tokens=probe.pooling.startswith("score_")),
        test.spread(study.audits.causal.rows, study.seed),
    )
    audit = audit_causal(model, probe, train, inputs.features(train), rows, competence, study.audits.causal, study.seed)
    context.table("steering", audit.steering)
    context.table("steering_effects", audit.effects)
    context.table("erasure", audit.erasure)
    context.verdicts(*audit.verdicts)
    context.facts = {"rows": len(rows), "class_distance": audit.distance}
