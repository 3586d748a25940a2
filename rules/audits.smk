# Is the split sound?
use rule figures as leakage with:
    input:
        schedule.inputs("leakage"),
    output:
        schedule.receipt("leakage"),
    log:
        schedule.log("leakage"),
    threads: 1
    resources:
        **schedule.resources("leakage"),


# Can the input be changed to evade the probe?
use rule figures as obfuscation with:
    input:
        schedule.inputs("obfuscation"),
    output:
        schedule.receipt("obfuscation"),
    log:
        schedule.log("obfuscation"),
    priority: 3
    threads: schedule.threads(alone=schedule.few_jobs)
    resources:
        **schedule.resources("obfuscation"),


# Does the model use what the probe reads?
use rule figures as causal with:
    input:
        schedule.inputs("causal"),
    output:
        schedule.receipt("causal"),
    log:
        schedule.log("causal"),
    priority: 2
    threads: schedule.threads(alone=schedule.few_jobs)
    resources:
        **schedule.resources("causal"),


# Does the probe work during generation?
use rule figures as stream with:
    input:
        schedule.inputs("stream"),
    output:
        schedule.receipt("stream"),
    log:
        schedule.log("stream"),
    threads: schedule.threads()
    resources:
        **schedule.resources("stream"),
