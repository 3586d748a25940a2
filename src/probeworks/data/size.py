"""The counts on which a study's cost depends, so that it can be worked out for data that are not at hand."""

from dataclasses import dataclass

from probeworks.data.corpus import Corpus
from probeworks.data.split import TRAIN


@dataclass(frozen=True)
class Size:
    """Of a corpus's distinct sequences, since a copy costs nothing."""

    rows: int
    tokens: int
    read: int  # tokens
    longest: int
    continued: int  # tokens, with the behaviour's prompt and answers
    train: float  # as a share of the rows
    per_token: bool = False

    @staticmethod
    def of(corpus: Corpus) -> Size:
        distinct = {(example.ids, example.read): example for example in corpus.examples}.values()
        return Size(
            rows=len(distinct),
            tokens=sum(len(example.ids) for example in distinct),
            read=sum(len(example.read) for example in distinct),
            longest=max(len(example.ids) for example in distinct),
            continued=sum(len(ids) for example in distinct for ids in set(example.sequences(continued=True))),
            train=len(corpus.part(TRAIN)) / len(corpus) or 1.0,  # answers that are still to come have no part
            per_token=corpus.per_token,
        )

    def vectors(self, *, pooled: bool) -> int:
        """At one site."""
        return self.rows if pooled and not self.per_token else self.read
