"""Plain Markdown for blog engines, with the figures beside it as SVG files."""

import re
from typing import ClassVar

from probeworks.report.floats import Float, HeatMap, Picture, Table
from probeworks.report.formats.base import Format

# Braces and dollars too: blog engines run templates and mathematics over a post. Entities, because not
# every engine honours a backslash before each of these.
_MARKUP = re.compile(r"[\\`*_\[\]<>&{}$|~#]|^[-+=]|(?<=^\d)[.)](?= )")


class Markdown(Format):
    WRAPPERS: ClassVar = {
        "paragraph": "%s\n\n",
        "strong": "**%s**",
        "em": "*%s*",
        "code": "<code>%s</code>",
        "blockquote": "> %s",
        "bullet_list": "\n%s\n",
        "ordered_list": "\n%s\n",
        "bullet_list_item": "- %s\n",
        "ordered_list_item": "1. %s\n",
        "hardbreak": "<br>%s",
        "hr": "---%s\n\n",
    }

    def escape(self, text: str) -> str:
        text = re.sub(r"\[([−\d.,∞\s]+)\](?![(\[:])", "\0\\1\1", text)  # an interval is no link
        return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", text).replace("\0", "[").replace("\1", "]")

    def heading(self, level: int, content: str) -> str:
        return f"{'#' * (level + 1)} {content}\n\n"

    def code_block(self, code: str) -> str:
        return "<pre>" + re.sub(r"[&<>{}]", lambda match: f"&#{ord(match[0])};", code) + "</pre>\n\n"

    def link(self, address: str, content: str) -> str:
        return f"[{content}](<{address}>)"

    def cite(self, numbers: dict[str, int]) -> str:
        return "[" + ", ".join(map(str, numbers.values())) + "]"

    def refer(self, key: str, kind: str) -> str:
        return f"{kind} {self.floats[key].number}"

    def _caption(self, kind: str, item: Float) -> str:
        return f"**{kind} {item.number}.** {self.inline(item.caption)}\n\n"

    def picture(self, picture: Picture) -> str:
        image = f"![{self.escape(self.plain(picture.caption))}](figures/{picture.name}.svg)"
        return f"{image}\n\n{self._caption('Figure', picture)}"

    def grid(self, header: list[str], rows: list[list[str]], columns: str) -> str:
        rule = ["--:" if kind == "r" else "---" for kind in columns]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *rows)) + "\n"

    def table(self, table: Table, grid: str) -> str:
        return self._caption("Table", table) + grid

    def heat_map(self, heat_map: HeatMap) -> str:
        lines = []
        for label, tokens in heat_map.lines:
            styles = (f"background:#{t.colour};color:#000" + ";text-decoration:underline" * t.marked for t in tokens)
            spans = (
                f'<span style="{style}">{self.text(t.text)}</span>' for style, t in zip(styles, tokens, strict=True)
            )
            lines.append(f"*{self.text(label)}:* {''.join(spans)}\n\n")
        return "".join(lines) + self._caption("Figure", heat_map)
