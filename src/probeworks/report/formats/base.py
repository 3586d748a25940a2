"""Walking the parsed Markdown. A format says only how each kind of node is written."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode

from probeworks.common.errors import StudyError, listing
from probeworks.report.citations import Bibliography
from probeworks.report.floats import Float, HeatMap, Picture, Table
from probeworks.report.glyphs import visible

_CITATION = re.compile(r"\[(@[\w:./+-]+(?:; *@[\w:./+-]+)*)\]")


def _citation(state: StateInline, silent: bool) -> bool:
    """`[@key; @other]` cites, and `[@fig:name]` or `[@tab:name]` refers."""
    match = _CITATION.match(state.src, state.pos)
    if match:
        if not silent:
            state.push("citation", "", 0).content = match[1]
        state.pos = match.end()
    return bool(match)


PARSER = MarkdownIt("commonmark", {"html": False}).enable("table")
PARSER.inline.ruler.before("link", "citation", _citation)


class Format(ABC):
    WRAPPERS: ClassVar[dict[str, str]]  # by node type, with %s for the content

    def __init__(self, floats: dict[str, Float], bibliography: Bibliography) -> None:
        self.floats, self.bibliography = floats, bibliography

    @abstractmethod
    def escape(self, text: str) -> str: ...
    @abstractmethod
    def heading(self, level: int, content: str) -> str: ...
    @abstractmethod
    def code_block(self, code: str) -> str: ...
    @abstractmethod
    def link(self, address: str, content: str) -> str: ...
    @abstractmethod
    def cite(self, numbers: dict[str, int]) -> str: ...
    @abstractmethod
    def refer(self, key: str, kind: str) -> str: ...
    @abstractmethod
    def picture(self, picture: Picture) -> str: ...
    @abstractmethod
    def grid(self, header: list[str], rows: list[list[str]], columns: str) -> str: ...
    @abstractmethod
    def table(self, table: Table, grid: str) -> str: ...
    @abstractmethod
    def heat_map(self, heat_map: HeatMap) -> str: ...

    def text(self, text: str) -> str:
        return self.escape(visible(text))

    def verdict(self, word: str) -> str:
        return self.WRAPPERS["strong"] % self.text(word)

    def blocks(self, markdown: str) -> str:
        return self._children(SyntaxTreeNode(PARSER.parse(markdown)))

    def inline(self, markdown: str) -> str:
        return self._children(SyntaxTreeNode(PARSER.parseInline(markdown)))

    def plain(self, markdown: str) -> str:
        """The words alone, not escaped."""
        nodes = SyntaxTreeNode(PARSER.parseInline(markdown)).walk()
        words = (
            " " if n.type == "softbreak" else n.content for n in nodes if n.type in ("text", "code_inline", "softbreak")
        )
        return visible("".join(words))

    def _children(self, node: SyntaxTreeNode) -> str:
        return "".join(map(self._node, node.children))

    def _float(self, key: str) -> str:
        item = self.floats[key]
        if isinstance(item, Table):
            cells = [
                [self.verdict(c) if k == "v" else self.text(c) for c, k in zip(row, item.columns, strict=True)]
                for row in item.rows
            ]
            return self.table(item, self.grid(list(map(self.text, item.header)), cells, item.columns))
        return self.picture(item) if isinstance(item, Picture) else self.heat_map(item)  # type: ignore[arg-type]

    def _citation(self, keys: list[str]) -> str:
        if not keys[0].startswith(("fig:", "tab:")):
            return self.cite({key: self.bibliography.number(key) for key in keys})
        if unknown := [key for key in keys if key not in self.floats]:
            raise StudyError(f"The text refers to [@{unknown[0]}], but there are only {listing(self.floats, 40)}.")
        return ", ".join(self.refer(key, "Figure" if key.startswith("fig:") else "Table") for key in keys)

    def _node(self, node: SyntaxTreeNode) -> str:
        match node.type:
            case "text":
                return self.text(node.content)
            case "softbreak":
                return " "
            case "inline":
                return self._children(node)
            case "paragraph" if node.hidden:
                return self._children(node)
            case "code_inline":
                return self.WRAPPERS["code"] % self.text(node.content)
            case "heading":
                return self.heading(min(int(node.tag[1]), 3), self._children(node))
            case "link":
                return self.link(str(node.attrs["href"]), self._children(node))
            case "citation":
                return self._citation([key.strip(" @") for key in node.content.split(";")])
            case "fence" if node.info == "float":
                return self._float(node.content.strip())
            case "fence" | "code_block":
                return self.code_block("\n".join(map(visible, node.content.rstrip().split("\n"))))
            case "table":
                header, *rows = [
                    list(map(self._children, row.children)) for part in node.children for row in part.children
                ]
                return self.grid(header, rows, "l" * len(header))
            case "list_item":
                return self.WRAPPERS[f"{node.parent and node.parent.type}_item"] % self._children(node).strip()
            case kind if kind in self.WRAPPERS:
                return self.WRAPPERS[kind] % self._children(node)
        raise StudyError(f"A section holds Markdown that the report cannot set in every format: {node.type}.")
