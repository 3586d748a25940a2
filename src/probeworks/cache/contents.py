"""What a study keeps in the cache, and whether the disk has room for it."""

import heapq
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from probeworks.cache.activations import Request, sequence_key
from probeworks.common.errors import StudyError
from probeworks.config.schema import MAIN, ProbeSettings
from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.data.size import Size
from probeworks.model.example import Example
from probeworks.model.sites import POSITIONS, SURPRISAL, Site, stored_pooling

MOST_FROZEN_BYTES = 512 << 20  # of frozen blocks' outputs. Past this they are computed in every pass, to bound memory.
SURPRISAL_ROWS = 200  # of `train`: plenty for three features


def position_sample(corpus: Corpus, most: int) -> set[bytes]:
    """The sequences read at several positions. Chosen by content, so that labels and splits do not matter."""
    keys = {sequence_key(example) for example in corpus.part(source=MAIN).examples}
    return set() if corpus.per_token else set(heapq.nsmallest(most, keys))


def share_of(examples: Sequence[Example], shard: int, shards: int) -> list[Example]:
    """A run of the sorted sequences, so that those with a common prefix are extracted together."""
    distinct = sorted({sequence_key(e): e for e in examples}.values(), key=lambda e: (e.ids, e.read))
    return distinct[len(distinct) * shard // shards : len(distinct) * (shard + 1) // shards]


def surprisal_parts(parts: Parts) -> Parts:
    """The rows that the `logprob` baseline needs."""
    return replace(parts, train=parts.train.whole_groups(SURPRISAL_ROWS, parts.seed))


def requests(
    corpus: Corpus,
    parts: Parts,
    examples: Sequence[Example],
    sites: Sequence[Site],
    blocks: int,
    settings: ProbeSettings,
) -> dict[str, Request]:
    """What the sweep, the map by position and the baselines will read of these examples, by name."""

    def among(keys: set[bytes]) -> list[Example]:
        return [example for example in examples if sequence_key(example) in keys]

    sampled = position_sample(corpus, settings.position_rows)
    wanted = {
        "sweep": Request(examples, sites, corpus.poolings(settings.pooling)),
        "positions": Request(among(sampled), sites, [*POSITIONS, "last"]),
    }
    if "embeddings" in settings.baselines:
        wanted["embeddings"] = Request(examples, [Site(0)], corpus.poolings(["mean"]))
    if "logprob" in settings.baselines:
        own = surprisal_parts(parts)
        keys = {sequence_key(example) for part in (own.train, own.calibration, own.test) for example in part.examples}
        wanted["logprob"] = Request(among(keys), [Site(blocks, SURPRISAL)], ["none"])
    return wanted


def cache_bytes(
    probing: ProbeSettings, size: Size, widths: Mapping[Site, int], hidden_size: int, seeds: int = 0
) -> int:
    """What a study stores for one model, with so many `seeds` of arms. `widths` holds the sites of the sweep."""
    poolings = {"none"} if size.per_token else set(map(stored_pooling, probing.pooling))
    vectors = [size.vectors(pooled=pooling != "none") for pooling in poolings]
    by_position = 0 if size.per_token else min(size.rows, probing.position_rows) * len({*POSITIONS, "last"} - poolings)
    values = (sum(vectors) + by_position) * sum(widths.values())
    if "embeddings" in probing.baselines and not (Site(0) in widths and poolings & {"mean", "none"}):
        values += size.vectors(pooled=True) * hidden_size
    if "random_weights" in probing.baselines:  # at whichever site is chosen
        values += max(vectors) * max(widths.values())
    values += min(size.continued * hidden_size, seeds * MOST_FROZEN_BYTES // 4)  # the blocks below the adapters
    return 4 * values


def require_room(folder: Path, needed: int) -> None:
    """Refuse a cache that, beyond what `folder` holds already, would not fit on its disk."""
    held = sum(path.stat().st_size for path in folder.rglob("*.safetensors"))
    free = shutil.disk_usage(next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())).free
    if needed - held > free:
        raise StudyError(
            f"The cache needs {needed / 1e9:.2f} GB, and its disk has {free / 1e9:.2f} GB free. Set cache.folder "
            "to a larger disk, or use fewer probe.layers or a data.sample."
        )
