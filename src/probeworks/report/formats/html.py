"""The post: one page that needs no other file."""

import base64
import html
from typing import Any, ClassVar

from probeworks.report.findings import decimal
from probeworks.report.floats import Float, HeatMap, Picture, Table, Token
from probeworks.report.formats.base import Format

_CLASSES = {"l": "", "r": ' class="number"', "w": ' class="wrap"', "v": ""}


class Html(Format):
    WRAPPERS: ClassVar = {
        "paragraph": "<p>%s</p>\n",
        "strong": "<strong>%s</strong>",
        "em": "<em>%s</em>",
        "code": "<code>%s</code>",
        "blockquote": "<blockquote>%s</blockquote>\n",
        "bullet_list": "<ul>\n%s</ul>\n",
        "ordered_list": "<ol>\n%s</ol>\n",
        "bullet_list_item": "<li>%s</li>\n",
        "ordered_list_item": "<li>%s</li>\n",
        "hardbreak": "<br>%s",
        "hr": "<hr>%s\n",
    }

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.contents: list[str] = []

    def escape(self, text: str) -> str:
        return html.escape(text)

    def heading(self, level: int, content: str) -> str:
        if level > 1:
            return f"<h{level + 1}>{content}</h{level + 1}>\n"
        self.contents.append(content)
        return f'<h2 id="section-{len(self.contents)}">{content}</h2>\n'

    def code_block(self, code: str) -> str:
        return f"<pre><code>{self.escape(code)}</code></pre>\n"

    def link(self, address: str, content: str) -> str:
        return f'<a href="{self.escape(address)}">{content}</a>'

    def cite(self, numbers: dict[str, int]) -> str:
        return "[" + ",&nbsp;".join(self.link(f"#reference-{number}", str(number)) for number in numbers.values()) + "]"

    def refer(self, key: str, kind: str) -> str:
        return self.link(f"#{key}", f"{kind}&nbsp;{self.floats[key].number}")

    def verdict(self, word: str) -> str:
        return f'<span class="verdict" data-verdict="{self.text(word)}">{self.text(word)}</span>'

    def _captioned(self, item: Float, content: str) -> str:
        key, kind = ("tab", "Table") if isinstance(item, Table) else ("fig", "Figure")
        caption = f"<figcaption><b>{kind} {item.number}.</b> {self.inline(item.caption)}</figcaption>"
        return f'<figure id="{key}:{item.name}">{caption + content if key == "tab" else content + caption}</figure>\n'

    def picture(self, picture: Picture) -> str:
        encoded = base64.b64encode(picture.stem.with_suffix(".svg").read_bytes()).decode()
        description = self.escape(self.plain(picture.caption))
        return self._captioned(
            picture, f'<div class="plot"><img src="data:image/svg+xml;base64,{encoded}" alt="{description}"></div>'
        )

    def grid(self, header: list[str], rows: list[list[str]], columns: str) -> str:
        def line(cells: list[str], tag: str) -> str:
            return (
                "<tr>"
                + "".join(f"<{tag}{_CLASSES[kind]}>{cell}</{tag}>" for cell, kind in zip(cells, columns, strict=True))
                + "</tr>\n"
            )

        body, card = "".join(line(row, "td") for row in rows), " card" * ("v" in columns)
        table = f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"
        return f'<div class="scroll{card}" tabindex="0">{table}</div>'

    def table(self, table: Table, grid: str) -> str:
        search = '<input type="search" placeholder="Filter: a word, a label, “miss”" aria-label="Filter the rows">'
        return self._captioned(table, f'<div class="browser">{search}{grid}</div>' if table.searchable else grid)

    def _token(self, token: Token) -> str:
        score = "no score" if token.score is None else decimal(token.score, 2)
        marked = ' class="marked"' if token.marked else ""
        look = f'{marked} style="background:#{token.colour}"'
        return f'<span{look} data-score="{score}" tabindex="-1">{self.text(token.text)}</span>'

    def heat_map(self, heat_map: HeatMap) -> str:
        lines = (
            f"<p><small>{self.text(label)}</small>{''.join(map(self._token, tokens))}</p>"
            for label, tokens in heat_map.lines
        )
        return self._captioned(heat_map, f'<div class="heat">{"".join(lines)}</div>')
