"""Build the report aside, and swap it in."""

from probeworks.common.storage import replacing
from probeworks.report.documents import write_documents
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import custom_folder
from probeworks.workflow.places import WORKFLOW


def run(context: Context) -> None:
    settings = context.plan.report
    custom = custom_folder(context.plan.results, settings)
    with replacing(context.root / "report") as folder:
        context.facts = {"captions": write_documents(context.root, settings, WORKFLOW / "report", custom, folder)}
    context.published.append(context.root / "report")
