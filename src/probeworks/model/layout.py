"""Laying examples into batches: a packed prefix tree where that is exact, and sorted padded rows elsewhere."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.model.core import Model
from probeworks.model.example import Example, Ids, shared_length

ROW_WIDTHS = (48, 64, 80, 96, 112, 128, 144, 160, 192, 224, 256, 320, 384, 512, 640, 768, 1024, 1536, 2048, 3072, 4096)
LOOK_AHEAD = 48  # later examples to try in the room at the end of a row
MOST_PADDING = 0.1
FEW, SHORT = 32, 96  # examples and slots, up to which each layout is tried out
ID_SHIFT = 32


def _sent(tensor: Tensor, device: torch.device) -> Tensor:
    """CUDA stages a copy before it returns. Other devices could read the tensor after it has been freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


@dataclass
class Batch:
    """A slot is a position in the flattened rows. Examples that share a prefix share its slots."""

    indices: list[int]  # of these examples, in the list that was laid out
    examples: list[Example]
    paths: list[list[np.ndarray]]  # for each example, the slots of each of its sequences
    inputs: dict[str, Any]

    @property
    def shape(self) -> torch.Size:
        return self.inputs["input_ids"].shape

    def tensor(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        return _sent(torch.as_tensor(np.asarray(values), dtype=dtype), self.inputs["input_ids"].device)

    def repeated(self, copies: int) -> Batch:
        """Its rows so many times over, so that one pass can give each copy an edit of its own."""
        size = self.shape.numel()
        paths = [[path + copy * size for path in own] for copy in range(copies) for own in self.paths]
        inputs = {name: torch.cat([value] * copies) for name, value in self.inputs.items()}
        return Batch(self.indices * copies, self.examples * copies, paths, inputs)

    @cached_property
    def counts(self) -> np.ndarray:
        """Read tokens per example."""
        return np.array([len(example.read) for example in self.examples])

    @cached_property
    def read(self) -> Tensor:
        """The slots of the read tokens, example after example."""
        return self.tensor(np.concatenate([p[0][list(e.read)] for p, e in zip(self.paths, self.examples, strict=True)]))

    @cached_property
    def origin(self) -> Tensor:
        """For each slot, the entry of `read` whose token it holds, or -1. Padded rows repeat a text for
        each answer, and an edit must reach every copy."""
        origin, start = np.full(self.shape.numel(), -1), 0
        for example, paths in zip(self.examples, self.paths, strict=True):
            for path in paths:
                origin[path[list(example.read)]] = np.arange(start, start + len(example.read))
            start += len(example.read)
        return self.tensor(origin)

    @cached_property
    def is_read(self) -> Tensor:
        """[slot, 1]"""
        return (self.origin >= 0)[:, None]


@dataclass
class _Item:
    index: int
    sequences: list[Ids]  # of keys: a token's id, and below it who may edit that token. Equal keys can share a slot.
    size: int  # slots that it takes alone

    @staticmethod
    def of(index: int, example: Example, continued: bool, share: bool, edited: bool) -> _Item:
        editors = dict.fromkeys(example.read if edited else (), 1 if share else 1 + index)
        sequences = example.sequences(continued=continued)
        keyed = [tuple(token << ID_SHIFT | editors.get(i, 0) for i, token in enumerate(s)) for s in sequences]
        return _Item(index, keyed, len(keyed[0]) + sum(len(s) - shared_length(s, keyed[0]) for s in keyed[1:]))


@dataclass
class _Tree:
    """One packed row."""

    slots: dict[tuple[int, int], int] = field(default_factory=dict)  # by parent and key
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    placed: list[tuple[int, list[list[int]]]] = field(default_factory=list)

    def size_with(self, item: _Item) -> int:
        size, parent = len(self.ids) + item.size, -1
        for key in item.sequences[0]:
            if (parent := self.slots.get((parent, key), -1)) < 0:
                break
            size -= 1
        return size

    def add(self, item: _Item) -> None:
        paths = []
        for sequence in item.sequences:
            parent, path = -1, []
            for position, key in enumerate(sequence):
                parent = self.slots.setdefault((parent, key), len(self.ids))
                if parent == len(self.ids):
                    self.ids.append(key >> ID_SHIFT)
                    self.positions.append(position)
                path.append(parent)
            paths.append(path)
        self.placed.append((item.index, paths))


def _fill_rows(items: Sequence[_Item], width: int) -> Iterator[_Tree]:
    waiting = deque(items)
    while waiting:
        tree, passed = _Tree(), list[_Item]()
        while waiting and len(passed) < LOOK_AHEAD and len(tree.ids) < width:
            item = waiting.popleft()
            if tree.size_with(item) <= width:
                tree.add(item)
            else:
                passed.append(item)
        waiting.extendleft(reversed(passed))
        yield tree


def _packed_batch(model: Model, examples: Sequence[Example], trees: Sequence[_Tree]) -> Batch:
    width = max(len(tree.ids) for tree in trees)
    ids, positions = np.zeros((2, len(trees), width), np.int64)
    visible = np.zeros((len(trees), width, width), bool)
    indices, slots = [], []
    for row, tree in enumerate(trees):
        ids[row, : len(tree.ids)], positions[row, : len(tree.ids)] = tree.ids, tree.positions
        for index, paths in tree.placed:
            arrays = [np.array(path) for path in paths]
            for path in arrays:
                on_path = np.zeros(width, bool)
                on_path[path] = True
                visible[row, path] = on_path
            indices.append(index)
            slots.append([path + row * width for path in arrays])
    # Ancestors lie in earlier slots than their descendants. Padding sees itself alone.
    visible = visible & np.tri(width, dtype=bool) | np.eye(width, dtype=bool)
    inputs = {"input_ids": ids, "position_ids": positions, "attention_mask": ~visible[:, None]}
    tensors = {name: _sent(torch.from_numpy(value), model.device) for name, value in inputs.items()}
    # Additive, because eager attention adds the mask whatever its type.
    tensors["attention_mask"] = tensors["attention_mask"].to(model.dtype) * torch.finfo(model.dtype).min
    return Batch(indices, [examples[index] for index in indices], slots, tensors)


def _padded_batch(model: Model, examples: Sequence[Example], items: Sequence[_Item]) -> Batch:
    """Padding goes on the right, where a causal model needs no mask to ignore it."""
    width = max(len(sequence) for item in items for sequence in item.sequences)
    rows: dict[tuple[int, Ids], int] = {}
    slots = [[rows.setdefault((i.index, s), len(rows)) * width + np.arange(len(s)) for s in i.sequences] for i in items]
    ids = np.zeros((len(rows), width), np.int64)
    for (_, sequence), row in rows.items():
        ids[row, : len(sequence)] = sequence
    inputs = {"input_ids": _sent(torch.from_numpy(ids >> ID_SHIFT), model.device)}
    return Batch([item.index for item in items], [examples[item.index] for item in items], slots, inputs)


def _similar_lengths(items: Sequence[_Item], budget: int, window: float) -> Iterator[list[_Item]]:
    chunk: list[_Item] = []
    rows = width = 0
    for length, _, item in sorted(((max(map(len, i.sequences)), i.index, i) for i in items), reverse=True):
        count = len(set(item.sequences))
        wasteful = length < (1 - MOST_PADDING) * width and rows * width > budget / 4
        if chunk and ((rows + count) * width > budget or wasteful or length <= window < width):
            yield chunk
            chunk, rows = [], 0
        width = width if chunk else length
        chunk.append(item)
        rows += count
    if chunk:
        yield chunk


def _best_width(model: Model, items: Sequence[_Item]) -> int:
    """The row width that takes the least arithmetic, or 0 if padded rows do."""
    if len(items) == len(items[0].sequences) == 1:  # nothing to share, or to pad
        return 0
    sizes = np.array([item.size for item in items])
    shared = np.array([0, *(shared_length(a.sequences[0], b.sequences[0]) for a, b in pairwise(items))])
    # A slot's attention over this many others costs as much as its matrix products.
    break_even = 2.5 * model.config.hidden_size
    padded = np.array([sum(map(len, set(item.sequences))) for item in items]) * (1 + sizes / (2 * break_even))
    padded *= 1 + MOST_PADDING / 2 + 1 / math.sqrt(len(items))
    costs = {0: padded.sum()}
    if len(items) <= FEW and sizes.max() <= SHORT:  # a training step: worth trying each way out
        total = int((sizes - shared).sum())
        for width in {-(-total // rows) + slack for rows in range(1, 11) for slack in (0, 1, 2, 4, 8)}:
            if sizes.max() <= width <= (model.window or width):
                filled = [len(tree.ids) for tree in _fill_rows(items, width)]
                costs[width] = len(filled) * max(filled) * (1 + max(filled) / break_even)
        return min(sorted(costs), key=costs.__getitem__)
    for width in {min(width, model.window or width) for width in ROW_WIDTHS}:
        fits = sizes <= width
        if fits.any():
            new = (sizes - shared)[fits]
            # Each row repeats a prefix, and ends in room that nothing fits.
            useful = max(width - shared[fits].mean() - new.mean() ** 2 / (2 * width) - 1, new.mean())
            rows = math.ceil(new.sum() / useful)
            used = new.sum() if rows == 1 else width
            costs[width] = rows * used * (1 + used / break_even) + padded[~fits].sum()
    return min(sorted(costs), key=costs.__getitem__)


def lay_out(
    model: Model,
    examples: Sequence[Example],
    *,
    continued: bool = False,
    share: bool = True,
    edited: bool = True,
    tokens: int | None = None,
    width: int | None = None,
) -> Iterator[Batch]:
    """Batches that hold each example once, in no particular order.

    `continued` adds the continuations. `share=False` gives each example slots of its own from its first read
    token on, for edits that differ by example. Where nothing is `edited`, examples share slots even if they read
    different tokens. `width` overrides the choice of row width; 0 means padded rows.
    """
    budget = tokens or model.tokens_per_batch
    items = sorted(
        (_Item.of(i, e, continued, share, edited) for i, e in enumerate(examples)), key=lambda item: item.sequences[0]
    )
    if width is None:
        width = _best_width(model, items) if model.packs and items else 0
    for chunk in _similar_lengths([item for item in items if item.size > width], budget, model.window or math.inf):
        yield _padded_batch(model, examples, chunk)
    trees: list[_Tree] = []
    for tree in _fill_rows([item for item in items if item.size <= width], width):
        trees.append(tree)
        if (len(trees) + 1) * width > budget:
            yield _packed_batch(model, examples, trees)
            trees = []
    if trees:
        yield _packed_batch(model, examples, trees)
