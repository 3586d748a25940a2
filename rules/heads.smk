# The base model and every arm, in one process.
use rule figures as heads with:
    input:
        schedule.inputs("heads"),
    output:
        schedule.receipt("heads"),
    log:
        schedule.log("heads"),
    threads: schedule.threads(alone=True)
    resources:
        **schedule.resources("heads"),
