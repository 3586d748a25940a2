"""What linked the rows, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

RELATIONS = {
    "group": "a given group",
    "pair": "a record of the file",
    "copy": "their text",
    "same_input": "all that the model sees up to the last token read",
    "near_copy": "all but a few characters",
    "field": "the field “{name}”",
    "turn": "a turn ({name})",
    "sentence": "a sentence",
}


def shared(links: Mapping[str, Any]) -> str:
    """What the rows of one entry of `Grouping.summary` have in common."""
    return RELATIONS[links["kind"]].format(name=links["name"])


def describe_links(summary: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """A line for each kind of link."""
    for links in summary:
        cut = f" ({links['dropped']:,} weaker links would have chained too many rows, and were dropped)"
        yield f"{links['rows']:,} rows share {shared(links)}{cut if links['dropped'] else ''}"
