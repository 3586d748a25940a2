"""One model's activations. Whatever the store lacks, or holds damaged, is extracted when it is asked for."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from probeworks.cache.shard import KEY_BYTES, DamagedShard, Shard
from probeworks.common.code import code_digest, library_version
from probeworks.common.errors import StudyError
from probeworks.common.progress import Progress, log
from probeworks.common.storage import digest
from probeworks.config.schema import ModelSpec
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.extract import activations
from probeworks.model.loading import choose_device, choose_dtype
from probeworks.model.sites import Site, Wanted, parts_of, stored_pooling
from probeworks.probing.features import Features, room_for

SHARD_BYTES = 128 << 20
MOST_SHARD_BYTES, SHARD_BATCHES = 2 << 30, 2  # an accelerator's shard grows so far, until it fills so many batches
DECIDING_LIBRARIES = ("torch", "transformers", "peft")


def store_facts(spec: ModelSpec, fetched: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `fetch`, and the rest of what `store_key` needs, without loading the model."""
    dtype = str(choose_dtype(spec.dtype, choose_device(spec.device))).removeprefix("torch.")
    code = code_digest("probeworks.model.extract", "probeworks.model.loading", "probeworks.generation.capture")
    code = code_digest("probeworks.cache.dumps") if spec.activations else code
    return {**fetched, "dtype": dtype, "extracting_code": code}


def store_key(about: Mapping[str, Any]) -> str:
    """A digest of all that decides a model's values for given tokens. `about` holds the model's facts."""
    model = [about.get(key) for key in ("digest", "adapter_digest", "dtype", "extracting_code")]
    return digest(model, [library_version(library) for library in DECIDING_LIBRARIES])


def sequence_key(example: Example) -> bytes:
    """Labels, groups and continuations cannot change what is read, so they are not in the key."""
    content = np.array([len(example.read), *example.read, *example.ids], np.int64)
    return hashlib.blake2b(content.data, digest_size=KEY_BYTES).digest()


def _name(site: Site, pooling: str) -> str:
    return f"{site.kind}/{site.layer}/{pooling}"


def _vectors(example: Example, pooling: str) -> int:
    return len(example.read) if pooling == "none" else 1


@dataclass(frozen=True)
class Request:
    """Each of these examples, at each of these sites, in each of these poolings."""

    examples: Sequence[Example]
    sites: Sequence[Site]
    poolings: Sequence[str]


class Activations:
    """Kept in `folder`, which must belong to this model alone. The model is loaded only if it is needed."""

    def __init__(self, folder: Path, load_model: Callable[[], Model]) -> None:
        self.folder, self._load_model = folder, load_model

    @cached_property
    def model(self) -> Model:
        return self._load_model()

    def of_another(self, name: str, load_model: Callable[[], Model]) -> Activations:
        """Those of a model that is made from this one."""
        return Activations(self.folder.with_name(f"{self.folder.name}-{name}"), load_model)

    @cached_property
    def _places(self) -> dict[bytes, list[tuple[Shard, int]]]:
        """For each sequence, the shards that hold it and its row in each."""
        places = defaultdict(list)
        for path in sorted(self.folder.glob("*.safetensors")):
            try:
                shard = Shard.open(path)
            except DamagedShard:
                self._discard(path)
                continue
            for row, key in enumerate(shard.keys):
                places[key].append((shard, row))
        return places

    def _discard(self, path: Path) -> None:
        log.warning("The cache shard %s is damaged, and will be rebuilt.", path.name)
        path.unlink(missing_ok=True)

    def _lacking(self, request: Request) -> Iterator[tuple[bytes, Example, Wanted]]:
        """Each distinct sequence for which something is not stored, and what."""
        poolings = dict.fromkeys(map(stored_pooling, request.poolings))
        wanted = [(site, pooling) for site in parts_of(request.sites) for pooling in poolings]
        by_holders: dict[tuple[Shard, ...], Wanted] = {}
        for key, example in {sequence_key(example): example for example in request.examples}.items():
            holders = tuple(shard for shard, _ in self._places.get(key, ()))
            if holders not in by_holders:
                held = {name for shard in holders for name in shard.widths}
                by_holders[holders] = tuple(what for what in wanted if _name(*what) not in held)
            if by_holders[holders]:
                yield key, example, by_holders[holders]

    def fill(self, *requests: Request) -> list[int]:
        """Extract what is not stored yet, in one pass for each sequence. Returns how many each request needed."""
        examples: dict[bytes, Example] = {}
        lacking: dict[bytes, list[Wanted]] = defaultdict(list)
        counts = [0] * len(requests)
        for index, request in enumerate(requests):
            for key, example, wanted in self._lacking(request):
                examples[key] = example
                lacking[key].append(wanted)
                counts[index] += 1
        alike = defaultdict(list)
        for key, example in examples.items():
            alike[tuple(lacking[key])].append(example)
        progress = Progress(len(examples), "texts")
        for each_request, pending in alike.items():
            wanted = tuple(dict.fromkeys(what for some in each_request for what in some))
            for chunk in self._chunks(pending, wanted):
                self._extract(chunk, wanted, progress)
        return counts

    def _chunks(self, examples: Sequence[Example], wanted: Wanted) -> Iterator[list[Example]]:
        """Cut in a fixed order, so that a run resumed after a kill makes the very same batches."""
        vector_bytes: dict[str, int] = defaultdict(int)
        for site, pooling in wanted:
            vector_bytes[pooling] += 4 * self.model.width_of(site.kind)
        chunk, size, tokens = [], 0, 0
        least_tokens = 0 if self.model.device.type == "cpu" else SHARD_BATCHES * self.model.tokens_per_batch
        for example in sorted(examples, key=lambda example: (example.ids, example.read)):
            chunk.append(example)
            size += sum(_vectors(example, pooling) * each for pooling, each in vector_bytes.items())
            tokens += len(example.ids)
            if size >= (SHARD_BYTES if tokens >= least_tokens else MOST_SHARD_BYTES):
                yield chunk
                chunk, size, tokens = [], 0, 0
        if chunk:
            yield chunk

    def _extract(self, examples: Sequence[Example], wanted: Wanted, progress: Progress) -> None:
        order, parts = [], defaultdict(list)
        for batch, pooled in activations(self.model, examples, wanted):
            order += [examples[index] for index in batch.indices]
            for what in wanted:
                parts[what].append(pooled[what].numpy())
            progress.advance(len(batch.indices))
        self.put(order, {what: np.concatenate(parts.pop(what)) for what in list(parts)})

    def put(self, examples: Sequence[Example], values: Mapping[tuple[Site, str], np.ndarray]) -> None:
        """Store these examples' [vector, width], for each site and pooling."""
        counts, named = [len(example.read) for example in examples], {_name(*what): values[what] for what in values}
        shard = Shard.write(self.folder, list(map(sequence_key, examples)), counts, named)
        for row, key in enumerate(shard.keys):
            self._places[key].append((shard, row))

    def _collect(self, examples: Sequence[Example], site: Site, pooling: str) -> np.ndarray | None:
        """[vector, width], or None if anything is missing."""
        keys, counts = list(map(sequence_key, examples)), [_vectors(example, pooling) for example in examples]
        copies: dict[Site, dict[Shard, list[tuple[int, int, int]]]] = {part: defaultdict(list) for part in site.parts}
        for part, by_shard in copies.items():
            name, filled = _name(part, pooling), 0
            for key, count in zip(keys, counts, strict=True):
                shard, row = next((place for place in self._places.get(key, ()) if name in place[0].widths), (None, 0))
                if shard is None:
                    return None
                by_shard[shard].append((filled, shard.starts[row] if pooling == "none" else row, count))
                filled += count
        if not examples:
            return np.empty((0, 0), np.float32)
        widths = [next(iter(by_shard)).widths[_name(part, pooling)] for part, by_shard in copies.items()]
        values = room_for(sum(counts), sum(widths))
        for (part, by_shard), own in zip(copies.items(), np.split(values, np.cumsum(widths)[:-1], axis=1), strict=True):
            for shard, runs in by_shard.items():
                try:
                    stored = shard.read(_name(part, pooling))
                except DamagedShard:
                    self._discard(shard.path)
                    del self._places
                    return None
                for target, source, count in runs:
                    own[target : target + count] = stored[source : source + count]
        return values

    def features(self, examples: Sequence[Example], site: Site, pooling: str, *soon: Request) -> Features:
        """At one site. If the model has to run, the same pass serves the requests that will come `soon`."""
        for _ in range(len(examples) + 2):  # each round finds one more damaged shard
            values = self._collect(examples, site, stored_pooling(pooling))
            if values is not None:
                return Features.of(values, examples, pooling)
            self.fill(Request(examples, [site], [pooling]), *soon)
        raise StudyError(f"The cache in {self.folder} is damaged as soon as it is written. Check the disk.")
