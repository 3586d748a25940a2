# Rows become one model's examples.
use rule figures as tokenise with:
    input:
        schedule.inputs("tokenise"),
    output:
        schedule.receipt("tokenise"),
    log:
        schedule.log("tokenise"),
    threads: 1
    resources:
        **schedule.resources("tokenise"),


# One job per shard.
use rule figures as cache with:
    input:
        schedule.inputs("cache"),
    output:
        schedule.receipt("cache"),
    log:
        schedule.log("cache"),
    threads: schedule.threads()
    resources:
        **schedule.resources("cache"),
