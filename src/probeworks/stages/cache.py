"""Extract one share of the activations that the sweep needs."""

from probeworks.cache.contents import cache_bytes, position_sample, require_room, share_of
from probeworks.cache.store import sequence_key
from probeworks.common.progress import log
from probeworks.model.sites import POSITIONS, Site
from probeworks.stages.probed import Probed
from probeworks.workflow.context import Context


def _for_logprob_baseline(inputs: Probed) -> list[bytes]:
    """Where the pass reaches the last layer anyway, their surprisal costs only the output head."""
    if "logprob" not in inputs.study.probe.baselines or Site(inputs.about["blocks"]) not in inputs.sites:
        return []
    parts = inputs.surprisal_parts
    return [sequence_key(e) for part in (parts.train, parts.calibration, parts.test) for e in part.examples]


def run(context: Context) -> None:
    inputs, study = Probed(context), context.study
    corpus, store, sites = inputs.corpus, inputs.store, inputs.sites
    distinct = share_of(corpus.examples, 0, 1)
    widths = dict(zip(sites, inputs.about["site_widths"], strict=True))
    require_room(store.folder, cache_bytes(study, corpus, widths, inputs.about["width"]))
    own = share_of(distinct, context.job.variant["shard"], study.cache.shards)
    sampled = position_sample(corpus, study.probe.position_rows)
    extras = dict.fromkeys(_for_logprob_baseline(inputs), ((inputs.surprisal, "none"),))
    by_position = [example for example in own if sequence_key(example) in sampled]
    extracted = store.fill(by_position, sites, [*inputs.poolings, *POSITIONS, "last"], extras)
    extracted += store.fill(own, sites, inputs.poolings, extras)
    if "embeddings" in study.probe.baselines:
        store.fill(own, [Site(0)], ["none" if corpus.per_token else "mean"])
    log.info("%d of %d texts extracted; the rest were cached", extracted, len(own))
    context.facts = {"extracted": extracted}
