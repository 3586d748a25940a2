"""LaTeX that pdflatex compiles whatever the text holds, with tables and numbers to use on their own."""

import re
import unicodedata
from typing import Any, ClassVar

import pandas as pd

from probeworks.report.findings import decimal
from probeworks.report.floats import Float, HeatMap, Picture, Table, Token
from probeworks.report.formats.base import Format

_SPECIAL = {
    **{character: f"\\{character}" for character in "#$%&{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # these would be arguments to a \\ before them
    "_": r"\_\allowbreak{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
    "\u00a0": "~",
}
_LIGATURE = re.compile(r"([-,'])(?=\1)")
_SYMBOLS = {"−": "-", "≥": r"\geq", "≤": r"\leq", "≈": r"\approx", "∞": r"\infty"}
_NOT_KEYS = ("value", "low", "high", "chance", "run", "c", "rows", "units")
MOST_MACRO_ROWS = 300


def _mathematical(character: str) -> str | None:
    greek = re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)(\w+)", unicodedata.name(character, ""))
    return (
        "\\" + greek[1].lower().replace("lamda", "lambda")
        if greek and "α" <= character <= "ω"
        else _SYMBOLS.get(character)
    )


def character_fallbacks(*sources: str) -> str:
    """Tell pdflatex what to print for each character that it has no glyph for."""
    lines = []
    for character in sorted({c for source in sources for c in source if not c.isascii()}):
        symbol, code = _mathematical(character), f"{ord(character):04X}"
        shown = rf"\ensuremath{{{symbol}}}" if symbol else rf"{{\small[U+{code}]}}\allowbreak{{}}"
        lines.append(
            rf"\ifcsname u8:\detokenize{{{character}}}\endcsname\else\DeclareUnicodeCharacter{{{code}}}{{{shown}}}\fi"
        )
    return "\n".join(lines)


def number_macros(tables: dict[str, pd.DataFrame]) -> str:
    r"""`\result{metrics/gpt2/probe/auroc}` for every row of the smaller tables."""
    lines = [
        r"% \result{TABLE/MODEL/...} is a value; \resultlow and \resulthigh are the ends of its 95% interval.",
        r"\newcommand\resultnamed[1]{\ifcsname result:#1\endcsname\csname result:#1\endcsname",
        r"  \else\PackageError{numbers}{There is no result #1}{}\fi}",
        *(rf"\newcommand\result{end}[1]{{\resultnamed{{#1:{end or 'value'}}}}}" for end in ("", "low", "high")),
    ]
    for name, table in tables.items():
        if (
            "value" in table
            and "model" in table
            and len(table) <= MOST_MACRO_ROWS * table.model.nunique()
            and name not in ("forecasts", "calibration")
        ):
            for row in table.to_dict("records"):
                parts = (
                    f"{v:g}" if isinstance(v, float) else str(v)
                    for k, v in row.items()
                    if k not in _NOT_KEYS and v == v
                )
                key = "/".join(
                    [name, *(re.sub(r"[^A-Za-z0-9._-]", lambda m: f"u{ord(m[0]):x}", part) for part in parts)]
                )
                for end in ("value", "low", "high"):
                    if row.get(end) is not None and row[end] == row[end]:
                        shown = decimal(row[end]).replace("−", "-").replace("∞", r"\infty").replace(",", "{,}")
                        lines.append(rf"\expandafter\def\csname result:{key}:{end}\endcsname{{\ensuremath{{{shown}}}}}")
    return "\n".join(lines) + "\n"


class Latex(Format):
    WRAPPERS: ClassVar = {
        "paragraph": "%s\n\n",
        "strong": r"\textbf{%s}",
        "em": r"\emph{%s}",
        "code": r"\texttt{%s}",
        "blockquote": "\\begin{quote}\n%s\\end{quote}\n\n",
        "bullet_list": "\\begin{itemize}\n%s\\end{itemize}\n\n",
        "ordered_list": "\\begin{enumerate}\n%s\\end{enumerate}\n\n",
        "bullet_list_item": "\\item %s\n",
        "ordered_list_item": "\\item %s\n",
        "hardbreak": "\\newline{}%s",
        "hr": "\\medskip\\hrule\\medskip%s\n\n",
    }

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.fragments: dict[str, str] = {}

    def escape(self, text: str) -> str:
        return _LIGATURE.sub(r"\1{}", "".join(_SPECIAL.get(character, character) for character in text))

    def heading(self, level: int, content: str) -> str:
        return f"\\{('section', 'subsection', 'paragraph')[level - 1]}{{{content}}}\n\n"

    def code_block(self, code: str) -> str:
        # Not verbatim, which a line of the code could end.
        lines = (r"\mbox{}" + self.escape(line).replace(" ", r"\ ") for line in code.split("\n"))
        return "\\begin{flushleft}\\ttfamily\\footnotesize\n" + "\\\\\n".join(lines) + "\n\\end{flushleft}\n\n"

    def link(self, address: str, content: str) -> str:
        return "\\href{" + re.sub(r"[%#&]", r"\\\g<0>", address) + f"}}{{{content}}}"

    def cite(self, numbers: dict[str, int]) -> str:
        return f"\\citep{{{','.join(numbers)}}}"

    def refer(self, key: str, kind: str) -> str:
        return f"{kind}~\\ref{{{key}}}"

    def _caption(self, key: str, item: Float) -> str:
        return f"\\caption{{{self.inline(item.caption)}}}\\label{{{key}:{item.name}}}\n"

    def _figure(self, item: Float, content: str) -> str:
        return f"\\begin{{figure}}[htbp]\n{content}\n{self._caption('fig', item)}\\end{{figure}}\n\n"

    def picture(self, picture: Picture) -> str:
        return self._figure(picture, f"\\centering\\includegraphics[width=\\linewidth]{{figures/{picture.name}.pdf}}")

    def grid(self, header: list[str], rows: list[list[str]], columns: str) -> str:
        kinds = "".join({"w": r">{\raggedright\arraybackslash}X", "v": "l"}.get(kind, kind) for kind in columns)
        name, width = ("tabularx", r"{\linewidth}") if "w" in columns else ("tabular", "")
        head, *body = (" & ".join(cells) + " \\\\\n" for cells in (header, *rows))
        lines = f"\\toprule\n{head}\\midrule\n{''.join(body)}\\bottomrule\n"
        return f"\\begin{{{name}}}{width}{{{kinds}}}\n{lines}\\end{{{name}}}\n"

    def table(self, table: Table, grid: str) -> str:
        self.fragments[table.name] = grid
        content = f"\\smallskip\\centering\\footnotesize\n\\fitwidth{{\\input{{tables/{table.name}.tex}}\\unskip}}"
        return f"\\begin{{table}}[htbp]\n{self._caption('tab', table)}{content}\n\\end{{table}}\n\n"

    def _token(self, token: Token) -> str:
        text = self.text(token.text).replace(" ", "~")
        return f"\\token{{{token.colour}}}{{{text if not token.marked else chr(92) + f'underline{{{text}}}'}}}"

    def heat_map(self, heat_map: HeatMap) -> str:
        lines = (
            f"\\textit{{{self.text(label)}:}} {''.join(map(self._token, tokens))}\\par\\smallskip"
            for label, tokens in heat_map.lines
        )
        return self._figure(heat_map, "{\\raggedright\\footnotesize\n" + "\n".join(lines) + "}")
