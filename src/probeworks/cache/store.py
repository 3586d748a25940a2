"""A model's cached activations. Whatever is missing or damaged is extracted when it is asked for."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from probeworks.cache.shard import KEY_BYTES, DamagedShard, Shard
from probeworks.common.errors import StudyError
from probeworks.common.progress import Progress, log
from probeworks.model.example import Example
from probeworks.model.sites import SURPRISAL, Site, stored_pooling
from probeworks.probing.features import Features

if TYPE_CHECKING:
    from probeworks.model.core import Model

SHARD_BYTES = 128 << 20
Wanted = tuple[tuple[Site, str], ...]


def sequence_key(example: Example) -> bytes:
    """Labels, groups and continuations cannot change what is read, so they are not in the key."""
    content = np.array([len(example.read), *example.read, *example.ids], np.int64)
    return hashlib.blake2b(content.data, digest_size=KEY_BYTES).digest()


def _name(site: Site, pooling: str) -> str:
    return f"{site.kind}/{site.layer}/{pooling}"


def _vectors(example: Example, pooling: str) -> int:
    return len(example.read) if pooling == "none" else 1


class Store:
    """`folder` is named by a digest of the weights, the tokenizer, the precision and the extracting code."""

    def __init__(self, folder: Path, load_model: Callable[[], "Model"]) -> None:
        self.folder, self.load_model = folder, load_model
        # What a damaged shard held besides the tensor asked for, so that one pass restores it all.
        self.usual: tuple[Sequence[Site], Sequence[str]] = ((), ())
        self._scan()

    def _scan(self) -> None:
        self.places: dict[bytes, list[tuple[Shard, int]]] = defaultdict(list)
        for path in sorted(self.folder.glob("*.safetensors")):
            try:
                self._add(Shard.open(path))
            except DamagedShard:
                self._discard(path)

    def _add(self, shard: Shard) -> None:
        for row, key in enumerate(shard.keys):
            self.places[key].append((shard, row))

    def _discard(self, path: Path) -> None:
        log.warning("The cache shard %s is damaged, and will be rebuilt.", path.name)
        path.unlink(missing_ok=True)

    def fill(
        self,
        examples: Sequence[Example],
        sites: Sequence[Site],
        poolings: Sequence[str],
        extras: Mapping[bytes, Wanted] | None = None,
    ) -> int:
        """Extract what is not stored yet, and return how many sequences that took.

        A sequence that needs a pass anyway also gets its `extras` from it.
        """
        wanted = {_name(s, p): (s, p) for s in sites for p in dict.fromkeys(map(stored_pooling, poolings))}
        by_holders = defaultdict(list)
        for key, example in {sequence_key(example): example for example in examples}.items():
            by_holders[tuple(shard for shard, _ in self.places.get(key, ()))].append((key, example))
        missing: dict[Wanted, list[Example]] = defaultdict(list)
        for holders, held in by_holders.items():
            if lacking := tuple(what for name, what in wanted.items() if all(name not in h.names for h in holders)):
                for key, example in held:
                    missing[lacking + (extras or {}).get(key, ())].append(example)
        progress = Progress(sum(map(len, missing.values())), "texts")
        for lacking, pending in missing.items():
            for chunk in self._chunks(pending, lacking):
                self._extract(chunk, lacking, progress)
        return progress.total

    def _chunks(self, examples: Sequence[Example], wanted: Wanted) -> Iterator[list[Example]]:
        """Cut in a fixed order, so that a run resumed after a kill makes the very same batches."""
        width = self.load_model().config.hidden_size
        chunk, size = [], 0
        for example in sorted(examples, key=lambda example: (example.ids, example.read)):
            chunk.append(example)
            size += sum(_vectors(example, pooling) for _, pooling in wanted) * width * 4
            if size >= SHARD_BYTES:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk

    def _extract(self, examples: Sequence[Example], wanted: Wanted, progress: Progress) -> None:
        from probeworks.model.extract import activations

        sites = sorted({site for site, _ in wanted})
        poolings = sorted({pooling for site, pooling in wanted if site.kind != SURPRISAL})
        order, parts = [], defaultdict(list)
        for batch, found in activations(self.load_model(), examples, sites, poolings):
            order += [examples[index] for index in batch.indices]
            for site, pooling in wanted:
                parts[_name(site, pooling)].append(found[site][pooling].numpy())
            progress.advance(len(batch.indices))
        values = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
        self._add(Shard.write(self.folder, list(map(sequence_key, order)), [len(e.read) for e in order], values))

    def _collect(self, examples: Sequence[Example], site: Site, pooling: str) -> np.ndarray | None:
        """None if anything is missing."""
        name, wanted, filled = _name(site, pooling), defaultdict(list), 0
        for example in examples:
            places = self.places.get(sequence_key(example), ())
            shard, row = next((place for place in places if name in place[0].names), (None, 0))
            if shard is None:
                return None
            wanted[shard].append((filled, shard.starts[row] if pooling == "none" else row, _vectors(example, pooling)))
            filled += _vectors(example, pooling)
        values = np.empty((0, 0), np.float32)
        for shard, runs in wanted.items():
            try:
                stored = shard.read(name)
            except DamagedShard:
                self._discard(shard.path)
                self._scan()
                return None
            if not len(values):
                values = np.empty((filled, stored.shape[1]), np.float32)
            for target, source, count in runs:
                values[target : target + count] = stored[source : source + count]
        return values

    def features(self, examples: Sequence[Example], site: Site, pooling: str) -> Features:
        for _ in range(len(examples) + 2):  # each round finds one more damaged shard
            values = self._collect(examples, site, stored_pooling(pooling))
            if values is not None:
                return Features.of(values, examples, pooling)
            self.fill(examples, [site, *self.usual[0]], [pooling, *self.usual[1]])
        raise StudyError(f"The cache in {self.folder} is damaged as soon as it is written. Check the disk.")
