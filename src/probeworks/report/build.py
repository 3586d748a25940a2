"""The two steps from tables to a report, and both at once for a folder that no workflow is running in."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from probeworks.audits.audit import Audit
from probeworks.common.code import code_digest
from probeworks.common.errors import StudyError
from probeworks.common.storage import digest, fingerprint, read_json, replacing, write_json
from probeworks.config.schema import Report
from probeworks.report.documents import write_documents
from probeworks.report.findings import Findings
from probeworks.workflow.places import WORKFLOW, custom_folder
lazy from probeworks.report.figures.draw import draw_all

SHIPPED = WORKFLOW / "report"
STYLE = SHIPPED / "figures.mplstyle"
DRAWN = Path("work", "figures.json")


def _drawn(root: Path) -> dict:
    with suppress(StudyError):
        return read_json(root / DRAWN)
    return {"figures": [], "from": None}


def _state(root: Path) -> str:
    """Of all that the figures are drawn from, and of the figures themselves."""
    files = fingerprint([root / "tables", root / "figures", STYLE])
    return digest(files, code_digest("probeworks.report.figures.draw", "probeworks.report.figures.audits", draws=True))


def make_figures(root: Path, extra_audits: Mapping[str, type[Audit]], processes: int) -> None:
    """Draw every figure that the tables allow. Those of the study's own audits need their classes, and without them
    stay as they are."""
    findings = Findings.load(root, quote_data=False)
    names = draw_all(findings, extra_audits, root / "figures", STYLE, processes, earlier=_drawn(root)["figures"])
    write_json(root / DRAWN, {"figures": names, "from": _state(root)})


def make_documents(root: Path, settings: Report) -> dict[str, str]:
    """Replace `report/`, and return the figures' captions."""
    with replacing(root / "report") as folder:
        return write_documents(root, settings, SHIPPED, custom_folder(root, settings), folder)


def rebuild(root: Path, settings: Report, extra_audits: Mapping[str, type[Audit]], processes: int) -> None:
    """From `tables/` and `manifest.json` alone. An author who is editing prose does not wait for the figures."""
    if not (root / "manifest.json").exists():
        raise StudyError(f"{root.resolve()} has no manifest.json to report on. Run the study first.")
    if _drawn(root)["from"] != _state(root):
        make_figures(root, extra_audits, processes)
    make_documents(root, settings)
