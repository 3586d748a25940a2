"""From the prose to every file of the report."""

import re
import shutil
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2
import typst
lazy from matplotlib.font_manager import findSystemFonts

from probeworks.common.errors import StudyError
from probeworks.config.schema import Report
from probeworks.report.citations import Bibliography
from probeworks.report.findings import Findings
from probeworks.report.floats import Float, Picture, Table
from probeworks.report.formats.base import Format
from probeworks.report.formats.html import Html
from probeworks.report.formats.latex import Latex, character_fallbacks, number_macros
from probeworks.report.formats.markdown import Markdown
from probeworks.report.formats.typst import Typst, string
from probeworks.report.glyphs import not_in_fonts
from probeworks.report.prose import Prose, template_loader, write_prose

PRINTED_ROWS = 6  # of a table that the post lets readers search
# Typst's own fonts have these, so a document within them looks the same on every machine.
_BUILT_IN = re.compile("[\0-\u024f\u0391-\u03c9\u0400-\u045f\u2013\u2014\u2018-\u201e\u2026−≥≤≈∞]")


@dataclass(frozen=True)
class _Document:
    prose: Prose
    settings: Report
    bibliography: Bibliography
    layouts: jinja2.Environment

    def fill(self, layout: str, form: Format, **more: Any) -> str:
        prose = self.prose
        parts = {"title": form.inline(prose.title), "plain_title": form.plain(prose.title)}
        parts |= {name: form.blocks(getattr(prose, name)) for name in ("abstract", "body", "appendix")}
        references = [self.bibliography.reference(key) for key in self.bibliography.cited]
        try:
            return self.layouts.get_template(layout).render(
                form=form, authors=self.settings.authors, references=references, **parts, **more
            )
        except jinja2.TemplateError as error:
            raise StudyError(f"The template {layout} cannot be filled: {error}") from error


def _for_print(floats: dict[str, Float]) -> dict[str, Float]:
    return {
        k: replace(f, rows=f.rows[:PRINTED_ROWS]) if isinstance(f, Table) and f.searchable else f
        for k, f in floats.items()
    }


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")


def _write_latex(document: _Document, findings: Findings, folder: Path) -> None:
    form = Latex(_for_print(document.prose.floats), document.bibliography)
    source, bibtex = document.fill("paper.tex", form), document.bibliography.bibtex()
    files = {
        "paper.tex": source,
        "references.bib": bibtex,
        "numbers.tex": number_macros(findings.tables),
        "characters.tex": character_fallbacks(source, bibtex, *form.fragments.values()) + "\n",
        **{f"tables/{name}.tex": fragment for name, fragment in form.fragments.items()},
    }
    for name, text in files.items():
        _write(folder / name, text)
    with zipfile.ZipFile(folder / "arxiv.zip", "w") as bundle:
        for name in [*files, *sorted(f"figures/{path.name}" for path in folder.glob("figures/*.pdf"))]:
            entry = zipfile.ZipInfo(name)  # with a fixed date
            entry.external_attr = 0o644 << 16
            bundle.writestr(entry, (folder / name).read_bytes(), zipfile.ZIP_DEFLATED)


def _write_pdf(document: _Document, folder: Path) -> None:
    def source(undrawable: set[str]) -> str:
        form = Typst(_for_print(document.prose.floats), document.bibliography, undrawable=undrawable)
        return document.fill("paper.typ", form, string=string)

    text = source(set())
    if unusual := set(_BUILT_IN.sub("", text)):
        text = source(not_in_fonts(unusual, sorted(findSystemFonts())))
    try:
        pdf = typst.compile(text.encode(), root=str(folder), ignore_system_fonts=not unusual, timestamp=0)  # type: ignore[type-var]
    except typst.TypstError as error:
        raise StudyError(f"The PDF cannot be set: {error}") from error
    (folder / "paper.pdf").write_bytes(pdf)


def write_documents(root: Path, settings: Report, shipped: Path, custom: Path, folder: Path) -> dict[str, str]:
    """Write the report of the results in `root` into `folder`, and return the figures' captions."""
    if settings.custom and not custom.is_dir():
        raise StudyError(f"report.custom is {settings.custom}, which is not a folder here. Run from where it is.")
    findings = Findings.load(root, quote_data=settings.quote_data)
    loader = template_loader(shipped / "templates", custom)
    prose = write_prose(findings, settings, loader, root / "figures")
    bibliography = Bibliography([shipped / "references.bib", *sorted(custom.glob("*.bib"))])
    # LaTeX and Typst are full of {{ and {#, so layouts use other delimiters.
    layouts = jinja2.Environment(
        "<%", "%>", "<<", ">>", "<#", "#>", trim_blocks=True, loader=loader, undefined=jinja2.StrictUndefined
    )
    document = _Document(prose, settings, bibliography, layouts)
    pictures = [item for item in prose.floats.values() if isinstance(item, Picture)]
    (folder / "figures").mkdir()
    for picture in pictures:  # and no other file that the user keeps there
        for ending in ("svg", "pdf"):
            shutil.copy(f"{picture.stem}.{ending}", folder / "figures")
    latex = Latex({}, bibliography)
    _write(
        folder / "index.html",
        document.fill(
            "page.html",
            page := Html(prose.floats, bibliography),
            latex=latex,
            run=findings.manifest["run"],
            year=findings.manifest["date"][:4],
        ),
    )
    _write(folder / "post.md", document.fill("post.layout.md", Markdown(_for_print(prose.floats), bibliography)))
    _write_latex(document, findings, folder)
    _write_pdf(document, folder)
    return {picture.name: page.plain(picture.caption) for picture in pictures}
