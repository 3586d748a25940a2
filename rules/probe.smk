# The sweep, which nothing else can run beside.
use rule figures as readability with:
    input:
        schedule.inputs("readability"),
    output:
        schedule.receipt("readability"),
    log:
        schedule.log("readability"),
    threads: schedule.threads(alone=True)
    resources:
        **schedule.resources("readability"),


# Fit the chosen probe.
use rule figures as probe with:
    input:
        schedule.inputs("probe"),
    output:
        schedule.receipt("probe"),
    log:
        schedule.log("probe"),
    threads: 1
    resources:
        **schedule.resources("probe"),


# Score the test part.
use rule figures as predict with:
    input:
        schedule.inputs("predict"),
    output:
        schedule.receipt("predict"),
    log:
        schedule.log("predict"),
    threads: 1
    resources:
        **schedule.resources("predict"),


# Baselines that need the model.
use rule figures as controls with:
    input:
        schedule.inputs("controls"),
    output:
        schedule.receipt("controls"),
    log:
        schedule.log("controls"),
    priority: 2
    threads: schedule.threads(alone=schedule.few_jobs)
    resources:
        **schedule.resources("controls"),
