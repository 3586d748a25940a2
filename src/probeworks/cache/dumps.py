"""Reading activations that were made elsewhere, in the layout of docs/activations.md.

A row finds its vectors by its token ids and never by its place, so none can be given another row's.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from probeworks.common.errors import StudyError, listing
from probeworks.model.example import Example
from probeworks.model.layout import Batch
from probeworks.model.pooling import pool
from probeworks.model.sites import Site, Wanted

INDEX = ("token_ids", "lengths", "read")
VECTORS = re.compile(r"layer_(0|[1-9]\d*)(\.last|\.mean|\.max)?")
PRECISIONS = {"F64": "float64", "F32": "float32", "BF16": "bfloat16", "F16": "float16"}


class _Sequence(NamedTuple):
    ids: bytes  # of int32, so that a prefix of the tokens is a prefix of the bytes
    file: int
    row: int
    start: int  # among the file's tokens
    read: bytes  # the positions that its pooled vectors stand for

    @property
    def place(self) -> tuple[int, int]:
        return self.file, self.row


class _Source(NamedTuple):
    sequence: _Sequence
    is_pooled: bool
    held: frozenset[int]  # as places in what is wanted


@dataclass(frozen=True)
class _File:
    path: Path
    shapes: dict[str, list[int]]  # of its vectors
    precisions: set[str]


def _as_bytes(numbers: Any) -> bytes:
    return np.asarray(numbers, np.int32).tobytes()


def _open(path: Path, number: int) -> tuple[_File, list[_Sequence]]:
    """Its index, once the shapes have been checked against it."""
    try:
        with safe_open(path, "pt") as opened:
            names = list(opened.keys())
            index = {name: opened.get_tensor(name) for name in INDEX if name in names}
            shapes = {name: opened.get_slice(name).get_shape() for name in names if name not in INDEX}
            precisions = {opened.get_slice(name).get_dtype() for name in shapes}
    except (OSError, SafetensorError) as error:
        raise StudyError(f"{path} cannot be read as safetensors ({error}).") from error
    if strange := [name for name in shapes if not VECTORS.fullmatch(name)]:
        raise StudyError(f"{path} holds {listing(strange)}. Vectors are named as layer_12 or layer_12.last.")
    if "token_ids" not in index or not shapes:
        raise StudyError(f"{path} must hold token_ids, and vectors such as layer_12.")
    if precisions - PRECISIONS.keys():
        raise StudyError(f"{path} holds vectors of the type {listing(precisions - PRECISIONS.keys())}. Save floats.")
    if wrong := [name for name, own in index.items() if own.ndim != 1 or own.is_floating_point()]:
        raise StudyError(f"In {path}, {wrong[0]} must be one row of integers. Join the sequences, without padding.")
    ids = index["token_ids"].numpy()
    lengths = index["lengths"].long().numpy() if "lengths" in index else np.array([len(ids)])
    if lengths.sum() != len(ids) or (lengths < 1).any():
        raise StudyError(f"In {path}, lengths must be positive, and sum to the {len(ids):,} of token_ids.")
    if any("." in name for name in shapes) and len(index.get("read", ())) != len(ids):
        raise StudyError(f"{path} holds pooled vectors, so it needs read: 1 for each token that was pooled, else 0.")
    for name, shape in shapes.items():
        count, what = (len(lengths), "sequence") if "." in name else (len(ids), "token")
        if len(shape) != 2 or shape[0] != count:
            raise StudyError(
                f"In {path}, {name} has the shape {shape}. It must be [{count}, width]: one for each {what}."
            )
    read, sequences = index["read"].numpy() if "read" in index else ids[:0], []
    for row, (start, length) in enumerate(zip((lengths.cumsum() - lengths).tolist(), lengths.tolist(), strict=True)):
        own = slice(start, start + length)
        sequences.append(_Sequence(_as_bytes(ids[own]), number, row, start, _as_bytes(np.flatnonzero(read[own]))))
    return _File(path, shapes, precisions), sequences


def _tensor_name(site: Site, pooling: str, is_pooled: bool) -> str:
    return f"layer_{site.layer}.{pooling}" if is_pooled else f"layer_{site.layer}"


def _taken(path: Path, found: Sequence[tuple[Example, _Sequence]], wanted: Wanted, is_pooled: bool) -> Iterator[Any]:
    """float32 [vector, width] for each thing wanted. The file is mapped, so only these vectors are read."""
    paths = [[sequence.start + np.arange(example.read[-1] + 1)] for example, sequence in found]
    batch = Batch([], [example for example, _ in found], paths, {"input_ids": torch.empty(0)})
    at = torch.tensor([sequence.row for _, sequence in found]) if is_pooled else batch.read
    with safe_open(path, "pt") as opened:
        for site, pooling in wanted:
            name = _tensor_name(site, pooling, is_pooled)
            values = opened.get_tensor(name)[at].float()
            if not values.isfinite().all():
                raise StudyError(f"In {path}, {name} holds NaN or infinity. float16 overflows where bfloat16 does not.")
            yield (values if is_pooled else pool(values, batch, pooling, torch.arange(len(at)))).numpy()


class Dump:
    """All the files of one model."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.files, self.sequences = list[_File](), list[_Sequence]()
        for number, path in enumerate(paths):
            file, sequences = _open(path, number)
            self.files.append(file)
            self.sequences += sequences
        self.sequences.sort()

    @property
    def precision(self) -> str:
        return " and ".join(name for code, name in PRECISIONS.items() if any(code in f.precisions for f in self.files))

    def layers(self, blocks: int, width: int) -> list[int]:
        """Those that it holds, which must fit a model of this shape."""
        layers = set()
        for file in self.files:
            for name, shape in file.shapes.items():
                layers.add(layer := int(name.partition(".")[0].removeprefix("layer_")))
                if layer > blocks or shape[1] != width:
                    raise StudyError(
                        f"{file.path} holds {name} of width {shape[1]}, and this model has layers 0 to {blocks} "
                        f"of width {width}. Name the model that made it."
                    )
        return sorted(layers)

    def _beginning_with(self, ids: bytes) -> Iterator[_Sequence]:
        """Later tokens cannot change what is read, so any of these serves."""
        at = bisect_left(self.sequences, (ids,))
        while at < len(self.sequences) and self.sequences[at].ids.startswith(ids):
            yield self.sequences[at]
            at += 1

    def _refusal(self, example: Example, site: Site, pooling: str) -> str:
        ids = example.ids[: example.read[-1] + 1]
        files = [self.files[sequence.file] for sequence in self._beginning_with(_as_bytes(ids))]
        advice = "`probeworks tokens` lists what the model must be given."
        if not files:
            return f"has no activations: no sequence begins with its {len(ids)} tokens, {listing(ids)}. {advice}"
        if any(_tensor_name(site, pooling, True) in file.shapes for file in files):
            return f"was pooled over other positions than those that are read, {listing(example.read)}. {advice}"
        pooled = f" or layer_{site.layer}.{pooling}" if pooling in ("last", "mean", "max") else ""
        return (
            f"has no layer_{site.layer}{pooled} among the activations. "
            "Set probe.layers, probe.pooling and probe.baselines to what the files hold."
        )

    def find(self, examples: Sequence[Example], wanted: Wanted, places: Sequence[str] = ()) -> Iterator[list[_Source]]:
        """For each example, sequences that between them hold all that is wanted. `places` name them in a refusal."""

        @cache
        def offered(file: int, is_pooled: bool) -> frozenset[int]:
            shapes = self.files[file].shapes
            return frozenset(at for at, what in enumerate(wanted) if _tensor_name(*what, is_pooled) in shapes)

        for index, example in enumerate(examples):
            lacking, sources, read = frozenset(range(len(wanted))), list[_Source](), _as_bytes(example.read)
            for sequence in self._beginning_with(_as_bytes(example.ids[: example.read[-1] + 1])):
                for is_pooled in (True, False) if sequence.read == read else (False,):
                    if held := offered(sequence.file, is_pooled) & lacking:
                        sources.append(_Source(sequence, is_pooled, held))
                        lacking -= held
                if not lacking:
                    break
            if lacking:
                place = places[index] if places else "A text"
                raise StudyError(f"{place} {self._refusal(example, *wanted[min(lacking)])}")
            yield sources

    def vectors(self, examples: Sequence[Example], wanted: Wanted) -> dict[tuple[Site, str], np.ndarray]:
        """float32 [vector, width] for each site and pooling, in the examples' order."""
        by_source: dict[tuple[int, bool, frozenset[int]], list[tuple[int, _Sequence]]] = defaultdict(list)
        for index, sources in enumerate(self.find(examples, wanted)):
            for sequence, is_pooled, numbers in sources:
                by_source[sequence.file, is_pooled, numbers].append((index, sequence))
        counts = [len(example.read) for example in examples]
        tokens = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
        vectors: dict[tuple[Site, str], np.ndarray] = {}
        for (file, is_pooled, numbers), own in by_source.items():
            held = tuple(wanted[at] for at in numbers)
            found, rows = [(examples[index], sequence) for index, sequence in own], [index for index, _ in own]
            for what, values in zip(held, _taken(self.files[file].path, found, held, is_pooled), strict=True):
                by_token = what[1] == "none"
                if what not in vectors:
                    vectors[what] = np.empty((sum(counts) if by_token else len(examples), values.shape[1]), np.float32)
                vectors[what][np.concatenate([tokens[row] for row in rows]) if by_token else rows] = values
        return vectors
