"""Fit the chosen probe on `train`, and set its threshold on `calibration`."""

from probeworks.probing.fit import fit
from probeworks.probing.probe import Probe
from probeworks.sites import Site
from probeworks.stages.probed import Probed
from probeworks.stats.metrics import balanced_threshold
from probeworks.storage import replacing
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import READING_SETTINGS


def run(context: Context) -> None:
    inputs, chosen = Probed(context), context.plan.facts(context.sibling("readability"))
    site, parts, about = Site(**chosen["site"]), inputs.parts, inputs.about
    load = inputs.loader(site, chosen["pooling"])
    linear = fit(load(parts.train), parts.train.truth, chosen["c"])
    scores = load(parts.calibration).score(linear)
    probe = Probe(
        linear.weight,
        linear.bias,
        site,
        chosen["pooling"],
        threshold=balanced_threshold(parts.calibration.truth, scores),
        spread=float(scores.std()) or 1.0,
        c=chosen["c"],
        flags=", ".join(inputs.data["flagged"]),
        model={key: about.get(key) for key in ("name", "revision", "adapter_name", "dtype", "identity")},
        data=context.study.data.model_dump(include=READING_SETTINGS),
    )
    with replacing(inputs.probe_folder) as folder:
        probe.save(folder)
    context.published.append(inputs.probe_folder)
    where = {"site": site.kind, "layer": site.layer, "blocks": about["blocks"], "pooling": probe.pooling}
    context.table("probe", [{**where, "c": probe.c, "threshold": probe.threshold, "spread": probe.spread}])
