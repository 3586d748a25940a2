# A linear-probe study, from labelled text to a paper. Settings: docs/config.md.

import sys

from probeworks.workflow.places import WORKFLOW
from probeworks.workflow.schedule import Schedule

schedule = Schedule(workflow)


wildcard_constraints:
    job=r"[\w./+-]+",


rule all:
    default_target: True
    input:
        schedule.every_receipt(),
        schedule.results.work / "gallery",


include: "rules/report.smk"


# `snakemake report` must work from the tables alone, so no rule that computes may be in its DAG.
# Their priorities start the longest jobs first, so that no core waits long at the end.
if not schedule.report_only:

    include: "rules/data.smk"
    include: "rules/cache.smk"
    include: "rules/probe.smk"
    include: "rules/audits.smk"
    include: "rules/arms.smk"
    include: "rules/heads.smk"


onstart:
    schedule.warm_up()


onsuccess:
    schedule.announce()


onerror:
    schedule.lament()
