"""A model whose activations were made elsewhere. Only its config and tokenizer are at hand."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any, NoReturn

from probeworks.cache.activations import SHARD_BYTES, Activations
from probeworks.cache.dumps import Dump
from probeworks.common.errors import StudyError
from probeworks.common.progress import Progress
from probeworks.config.schema import ModelSpec, ProbeSettings
from probeworks.data.corpus import Corpus
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.files import activation_files
from probeworks.model.sites import Site, Wanted, stored_pooling


def _no_model() -> NoReturn:
    raise StudyError("This needs the model itself, and the study has only its activations.")


class Imported(Activations):
    """What the store lacks is copied from the files of `spec.activations`, whose vectors are `width` wide."""

    def __init__(self, folder: Path, spec: ModelSpec, width: int) -> None:
        super().__init__(folder, _no_model)
        self.spec, self.width = spec, width

    @cached_property
    def dump(self) -> Dump:
        return Dump(activation_files(self.spec))

    def _chunks(self, examples: Sequence[Example], wanted: Wanted) -> Iterator[list[Example]]:
        """In the files' order, so that each is read from start to end."""
        unpooled = sum(pooling == "none" for _, pooling in wanted)
        chunk, vectors = [], 0
        places = [source.sequence.place for [source] in self.dump.find(examples, wanted[:1])]
        for _, example in sorted(zip(places, examples, strict=True), key=itemgetter(0)):
            chunk.append(example)
            vectors += len(wanted) + len(example.read) * max(unpooled, 1)  # one layer's tokens, before they are pooled
            if 4 * vectors * self.width >= SHARD_BYTES:
                yield chunk
                chunk, vectors = [], 0
        if chunk:
            yield chunk

    def _extract(self, examples: Sequence[Example], wanted: Wanted, progress: Progress) -> None:
        self.put(examples, self.dump.vectors(examples, wanted))
        progress.advance(len(examples))


def describe_dump(
    skeleton: Model, spec: ModelSpec, corpus: Corpus, probing: ProbeSettings
) -> tuple[list[Site], dict[str, Any]]:
    """The sweep's sites and the model's facts, once every row has been found in the files."""
    dump, blocks = Dump(activation_files(spec)), skeleton.config.num_hidden_layers
    layers = dump.layers(blocks, skeleton.config.hidden_size)
    if probing.layers != "all":
        layers = [int(layer) + (blocks + 1) * (int(layer) < 0) for layer in probing.layers]
    sites = [Site(layer) for layer in dict.fromkeys(layers)]
    wanted = tuple(product(sites, dict.fromkeys(map(stored_pooling, corpus.poolings(probing.pooling)))))
    for _ in dump.find(corpus.examples, wanted, [row.place for row in corpus.rows]):
        pass  # it refuses the first row that is lacking
    return sites, skeleton.describe() | {"blocks": blocks, "dtype": dump.precision, "imported": True}
