localrules:
    outcome,


# Before any training.
use rule figures as forecast with:
    input:
        schedule.inputs("forecast"),
    output:
        schedule.receipt("forecast"),
    log:
        schedule.log("forecast"),
    priority: 3
    threads: schedule.threads()
    resources:
        **schedule.resources("forecast"),


# One job per arm and seed.
use rule figures as arm with:
    input:
        schedule.inputs("arm"),
    output:
        schedule.receipt("arm"),
    log:
        schedule.log("arm"),
    priority: 1
    threads: schedule.threads()
    resources:
        **schedule.resources("arm"),


# Compare the arms, and score the forecasts.
use rule figures as outcome with:
    input:
        schedule.inputs("outcome"),
    output:
        schedule.receipt("outcome"),
    log:
        schedule.log("outcome"),
    threads: 1
