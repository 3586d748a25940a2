"""Texts of each kind for the benchmarks, made from one list of labelled sentences."""

import random
from pathlib import Path

from probeworks.config.schema import Data
from probeworks.data.builtin import NAMES
from probeworks.data.reading import Reader

SYSTEM = "You are a careful assistant. Read the customer's message, and say in one word how they feel."


def labelled_sentences(paths):
    """(text, is positive) from headerless files of text and 0 or 1; without any, from the example reviews."""
    reviews = Data(path="example:reviews", label="category", label_map={"fresh": "1", "rotten": "0"}, ignore="plot")
    data = Data(path=paths, text=0, label=1) if paths else reviews
    rows = Reader(Path("results/downloads")).read("main", data.path, data, None)
    pairs = sorted({row.text: row.label == "1" for row in rows}.items())
    return random.Random(4).sample(pairs, len(pairs))


def long_texts(sentences, count):
    """Between about 500 and 1,000 tokens."""
    chooser, words = random.Random(1), " ".join(sentences).split()
    starts = [chooser.randrange(len(words) - 700) for _ in range(count)]
    return [" ".join(words[start : start + chooser.randint(420, 680)]) for start in starts]


def extraction_cases(sentences):
    chooser = random.Random(2)
    templated = [
        "When {} and {} went to the store, the clerk gave a drink to".format(*chooser.sample(NAMES, 2))
        for _ in range(32)
    ]
    return {
        "natural, 32 texts": sentences[:32],
        "natural, 384 texts": sentences[32:416],
        "template, 32 texts": templated,
        "system prompt, 128 texts": [f"{SYSTEM}\nCustomer: {sentence}" for sentence in sentences[416:544]],
        "long, 2 texts": long_texts(sentences, 2),
        "long, 6 texts": long_texts(sentences[::-1], 6),
    }


def made_up(sentences, count, words=9):
    """Any number of distinct rows, from the words of one class's sentences each."""
    chooser = random.Random(3)
    pools = {
        side: [word for text, positive in sentences if positive == side for word in text.split()] for side in (0, 1)
    }
    return [(" ".join(chooser.choices(pools[row % 2], k=words)), row % 2) for row in range(count)]
