"""Read and check the data, and split it."""

from probeworks.common.progress import log
from probeworks.common.storage import write_json
from probeworks.config.schema import MAIN
from probeworks.data.dataset import load_dataset
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import BEHAVIOUR_FILE


def run(context: Context) -> None:
    dataset = load_dataset(context.study, context.plan.results.downloads)
    facts, rows = dataset.facts, dataset.rows
    for note in facts["notes"]:
        log.info("%s", note)
    log.info(
        "%s rows in %s groups, flagging %s",
        f"{facts['rows']:,}",
        f"{facts['groups']:,}",
        ", ".join(facts["flagged"]),
    )
    context.facts = facts
    # Kept apart, so that a new behaviour reruns nothing that does not read it.
    write_json(context.folder / BEHAVIOUR_FILE, {"rows": [(row.prompt, row.answers) for row in rows]}, indent=None)
    write_json(
        context.folder / "rows.json",
        {"rows": [vars(r) | {"prompt": "", "answers": {}} for r in rows]},
        indent=None,
    )
    main = [row for row in rows if row.source == MAIN]
    context.table("split", ({"row": r.number, "group": r.group, "part": r.part, "label": r.label or ""} for r in main))
