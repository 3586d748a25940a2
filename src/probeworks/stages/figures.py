"""Draw every figure that the tables allow."""

from probeworks.common.storage import replacing
from probeworks.report.figures.draw import draw_all
from probeworks.report.findings import by_model, read_tables, require_one_run
from probeworks.workflow.context import Context
from probeworks.workflow.places import WORKFLOW


def run(context: Context) -> None:
    tables = read_tables(context.root)
    require_one_run(tables)
    with replacing(context.root / "figures") as folder:
        draw_all(by_model(tables), folder, WORKFLOW / "report" / "figures.mplstyle", context.threads)
    context.published.append(context.root / "figures")
