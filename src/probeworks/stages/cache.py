"""Extract one share of the activations that the sweep needs."""

from probeworks.cache.contents import cache_bytes, position_sample, require_room, share_of
from probeworks.cache.store import sequence_key
from probeworks.progress import log
from probeworks.sites import POSITIONS, Site
from probeworks.stages.inputs import Inputs
from probeworks.workflow.context import Context


def run(context: Context) -> None:
    inputs, study = Inputs(context), context.study
    corpus, store, sites = inputs.corpus, inputs.store, inputs.sites
    distinct = share_of(corpus.examples, 0, 1)
    require_room(store.folder, cache_bytes(distinct, len(sites), inputs.poolings, inputs.about["width"]))
    own = share_of(distinct, context.job.variant["shard"], study.cache.shards)
    sampled = position_sample(corpus, study.probe.position_rows)
    extracted = store.fill(
        [e for e in own if sequence_key(e) in sampled], sites, [*inputs.poolings, *POSITIONS, "last"]
    )
    extracted += store.fill(own, sites, inputs.poolings)
    if "embeddings" in study.probe.baselines:
        store.fill(own, [Site(0)], ["none" if corpus.per_token else "mean"])
    log.info("%d of %d texts extracted; the rest were cached", extracted, len(own))
    context.facts = {"extracted": extracted}
