"""Typst source, from which the PDF is made with no outside program."""

import json
import re
from collections.abc import Container
from typing import Any, ClassVar

from probeworks.report.floats import Float, HeatMap, Picture, Table
from probeworks.report.formats.base import Format
from probeworks.report.glyphs import visible

_MARKUP = re.compile(r"[!-&(-/:-@\[-`{-~]")  # all punctuation but the apostrophe, which Typst curls


def string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class Typst(Format):
    WRAPPERS: ClassVar = {
        "paragraph": "%s\n\n",
        "strong": "#strong[%s];",
        "em": "#emph[%s];",
        "code": "#mono[%s];",
        "blockquote": "#quote(block: true)[%s]\n\n",
        "bullet_list": "#list(tight: false,\n%s)\n\n",
        "ordered_list": "#enum(tight: false,\n%s)\n\n",
        "bullet_list_item": "[%s],\n",
        "ordered_list_item": "[%s],\n",
        "hardbreak": "#linebreak();%s",
        "hr": "#line(length: 100%%)%s\n\n",
    }

    def __init__(self, *arguments: Any, undrawable: Container[str] = ()) -> None:
        super().__init__(*arguments)
        self.undrawable = undrawable

    def escape(self, text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", visible(text, self.undrawable))

    def heading(self, level: int, content: str) -> str:
        return f"#heading(level: {level})[{content}]\n\n"

    def code_block(self, code: str) -> str:
        lines = "\n".join(visible(line, self.undrawable) for line in code.split("\n"))
        return f"#raw(block: true, {string(lines)})\n\n"

    def link(self, address: str, content: str) -> str:
        return f"#link({string(address)})[{content}];"

    def cite(self, numbers: dict[str, int]) -> str:
        return r"\[" + ", ".join(f"#link(<reference-{number}>)[{number}];" for number in numbers.values()) + r"\]"

    def refer(self, key: str, kind: str) -> str:
        return f"#link(<{key}>)[{kind}~{self.floats[key].number}];"

    def verdict(self, word: str) -> str:
        return f"#verdict({string(visible(word))});"

    def _numbered(self, item: Float, content: str) -> str:
        key, kind = ("tab", "Table") if isinstance(item, Table) else ("fig", "Figure")
        return f'#numbered("{kind}", {item.number}, <{key}:{item.name}>, [{self.inline(item.caption)}])[{content}]\n\n'

    def picture(self, picture: Picture) -> str:
        return self._numbered(picture, f'#image("figures/{picture.name}.svg", width: 100%)')

    def grid(self, header: list[str], rows: list[list[str]], columns: str) -> str:
        head, *body = ("(" + "".join(f"[{cell}], " for cell in cells) + ")" for cells in (header, *rows))
        return f"#booktabs({string(columns)}, {head}, ({''.join(f'{row}, ' for row in body)}))\n"

    def table(self, table: Table, grid: str) -> str:
        return self._numbered(table, grid)

    def heat_map(self, heat_map: HeatMap) -> str:
        lines = (
            f"#emph[{self.text(label)}:] "
            + "".join(f'#token("{t.colour}", {str(t.marked).lower()})[{self.text(t.text)}];' for t in tokens)
            for label, tokens in heat_map.lines
        )
        return self._numbered(heat_map, "#heat[" + "\n\n".join(lines) + "]")
