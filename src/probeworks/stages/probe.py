"""Fit the chosen probe on `train`, and set its threshold on `calibration`."""

from probeworks.common.storage import replacing
from probeworks.data.rows import common_turns
from probeworks.model.sites import Site
from probeworks.probing.fit import fit
from probeworks.probing.probe import Probe
from probeworks.stages.probed import Probed
from probeworks.stats.metrics import balanced_threshold, strict_threshold
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import READING_SETTINGS


def run(context: Context) -> None:
    inputs, chosen = Probed(context), context.plan.facts(context.sibling("readability"))
    site, parts, about = Site(**chosen["site"]), inputs.parts, inputs.about
    load = inputs.loader(site, chosen["pooling"])
    linear = fit(load(parts.train), parts.train.labels, chosen["c"])
    scores = load(parts.calibration).score(linear)
    threshold = balanced_threshold(parts.calibration.labels, scores)
    negatives = parts.strict_negatives(lambda rows: load(rows).score(linear))
    strict, strict_fpr = strict_threshold(negatives, context.study.probe.strict_fpr, threshold)
    reading = context.study.data.model_dump(include=READING_SETTINGS)
    if inputs.data["tagged"] and reading["holds"] == "auto":  # new text has no tags to show that a list is words
        reading["holds"] = "words"
    probe = Probe(
        linear.weight,
        linear.bias,
        site,
        chosen["pooling"],
        threshold=threshold,
        spread=float(scores.std()) or 1.0,
        c=chosen["c"],
        flags=", ".join(inputs.data["flagged"]),
        model={key: about.get(key) for key in ("name", "revision", "adapter_name", "dtype", "identity", "tokenizer")},
        data=reading,
        strict_threshold=strict,
        strict_fpr=strict_fpr,
        turns=common_turns(parts.train.rows),
    )
    with replacing(inputs.probe_folder) as folder:
        probe.save(folder)
    context.published.append(inputs.probe_folder)
    where = {"site": site.kind, "layer": site.layer, "blocks": about["blocks"], "pooling": probe.pooling}
    thresholds = {"threshold": threshold, "spread": probe.spread, "strict_threshold": strict}
    context.table("probe", [{**where, "c": probe.c, **thresholds}])
