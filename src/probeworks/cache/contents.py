"""What a study keeps in the cache, and whether the disk has room for it."""

import heapq
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from probeworks.cache.store import sequence_key
from probeworks.common.errors import StudyError
from probeworks.config.schema import MAIN, Study
from probeworks.model.example import Example
from probeworks.model.sites import POSITIONS, Site, stored_pooling
from probeworks.probing.corpus import Corpus

MOST_FROZEN_BYTES = 512 << 20  # of frozen blocks' outputs. Past this they are computed in every pass, to bound memory.


def position_sample(corpus: Corpus, most: int) -> set[bytes]:
    """The sequences read at several positions. Chosen by content, so that labels and splits do not matter."""
    keys = {sequence_key(example) for example in corpus.part(source=MAIN).examples}
    return set() if corpus.per_token else set(heapq.nsmallest(most, keys))


def share_of(examples: Sequence[Example], shard: int, shards: int) -> list[Example]:
    """A run of the sorted sequences, so that those with a common prefix are extracted together."""
    distinct = sorted({sequence_key(e): e for e in examples}.values(), key=lambda e: (e.ids, e.read))
    return distinct[len(distinct) * shard // shards : len(distinct) * (shard + 1) // shards]


def cache_bytes(study: Study, corpus: Corpus, widths: Mapping[Site, int], hidden_size: int) -> int:
    """What a study stores for one model. `widths` holds the sites of the sweep."""
    distinct, probing = share_of(corpus.examples, 0, 1), study.probe
    read = sum(len(example.read) for example in distinct)
    poolings = {"none"} if corpus.per_token else set(map(stored_pooling, probing.pooling))
    vectors = [read if pooling == "none" else len(distinct) for pooling in poolings]
    by_position = len(position_sample(corpus, probing.position_rows)) * len({*POSITIONS, "last"} - poolings)
    values = (sum(vectors) + by_position) * sum(widths.values())
    if "embeddings" in probing.baselines and not (Site(0) in widths and poolings & {"mean", "none"}):
        values += (read if corpus.per_token else len(distinct)) * hidden_size
    if "random_weights" in probing.baselines:  # at whichever site is chosen
        values += max(vectors) * max(widths.values())
    if "arms" in study.stages:  # the blocks below the adapters, on each answer's tokens, at most once for each seed
        tokens = sum(len(ids) for example in distinct for ids in set(example.sequences(continued=True)))
        values += min(tokens * hidden_size, study.arms.seeds * MOST_FROZEN_BYTES // 4)
    return 4 * values


def require_room(folder: Path, needed: int) -> None:
    held = sum(path.stat().st_size for path in folder.rglob("*.safetensors"))
    free = shutil.disk_usage(next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())).free
    if needed - held > free:
        raise StudyError(
            f"The cache needs {needed / 1e9:.2f} GB, and its disk has {free / 1e9:.2f} GB free. Set cache.folder "
            "to a larger disk, or use fewer probe.layers or a data.sample."
        )
