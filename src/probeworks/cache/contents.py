"""What a study keeps in the cache, and whether the disk has room for it."""

import heapq
import shutil
from collections.abc import Sequence
from pathlib import Path

from probeworks.cache.store import sequence_key
from probeworks.config.schema import MAIN
from probeworks.errors import StudyError
from probeworks.model.example import Example
from probeworks.probing.corpus import Corpus
from probeworks.sites import stored_pooling


def position_sample(corpus: Corpus, most: int) -> set[bytes]:
    """The sequences read at several positions. Chosen by content, so that labels and splits do not matter."""
    keys = {sequence_key(example) for example in corpus.part(source=MAIN).examples}
    return set() if corpus.per_token else set(heapq.nsmallest(most, keys))


def share_of(examples: Sequence[Example], shard: int, shards: int) -> list[Example]:
    """A run of the sorted sequences, so that those with a common prefix are extracted together."""
    distinct = sorted({sequence_key(e): e for e in examples}.values(), key=lambda e: (e.ids, e.read))
    return distinct[len(distinct) * shard // shards : len(distinct) * (shard + 1) // shards]


def cache_bytes(examples: Sequence[Example], sites: int, poolings: Sequence[str], width: int) -> int:
    stored = set(map(stored_pooling, poolings))
    return sum(len(e.read) if pooling == "none" else 1 for e in examples for pooling in stored) * sites * width * 4


def require_room(folder: Path, needed: int) -> None:
    held = sum(path.stat().st_size for path in folder.rglob("*.safetensors"))
    free = shutil.disk_usage(next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())).free
    if needed - held > free:
        raise StudyError(
            f"The cache needs {needed / 1e9:.2f} GB, and its disk has {free / 1e9:.2f} GB free. Set cache.folder "
            "to a larger disk, or use fewer probe.layers or a data.sample."
        )
