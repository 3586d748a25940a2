localrules:
    data,
    fetch,
    tables,


# Local, like fetch, because it may need the network.
use rule figures as data with:
    input:
        schedule.inputs("data"),
    output:
        schedule.receipt("data"),
    log:
        schedule.log("data"),
    threads: 1


# Download and pin each model.
use rule figures as fetch with:
    input:
        schedule.inputs("fetch"),
    output:
        schedule.receipt("fetch"),
    log:
        schedule.log("fetch"),
    threads: 1


# Gather every job's rows.
use rule figures as tables with:
    input:
        schedule.inputs("tables"),
    output:
        schedule.receipt("tables"),
    log:
        schedule.log("tables"),
    threads: 1
