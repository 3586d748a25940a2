rule readability:
    """Cross-validate each site, pooling and family inside `train`, and choose one."""
    input:
        SHARDS,
        **EXPERIMENT,
    output:
        result=MODEL / "readability.json",
    log:
        MODEL_LOGS / "readability.log",
    conda:
        "../environment.yml"
    threads: ALL
    resources:
        **requests_for("readability"),
    params:
        job=slice_for(
            "readability",
            *[*PROBE_SETTINGS, "probe.c", "probe.pooling", "probe.position_rows"],
            modules=[family_module(family) for family in study.probe.families],
        ),
    script:
        "../scripts/readability.py"


rule probe:
    """Fit the chosen probe on `train`, and set its thresholds on `calibration`."""
    input:
        **EXPERIMENT,
        choice=MODEL / "readability.json",
    output:
        probe=[update(path) for path in PROBE["probe"]],
        result=MODEL / "probe.json",
    log:
        MODEL_LOGS / "probe.log",
    conda:
        "../environment.yml"
    resources:
        **requests_for("probe", runs_model=False),
    params:
        job=slice_for("probe", *PROBE_SETTINGS, "probe.strict_fpr"),
    script:
        "../scripts/probe.py"


rule predict:
    """Score `test` and the transfer sets, beside the baselines that need no model."""
    input:
        **PROBE,
    output:
        result=MODEL / "predict.json",
    log:
        MODEL_LOGS / "predict.log",
    priority: 4  # its result is the first that a user wants to see
    conda:
        "../environment.yml"
    resources:
        **requests_for("predict", runs_model=False),
    params:
        job=slice_for("predict", *PROBE_SETTINGS, "split", "probe.c", "probe.baselines", "probe.strict_fpr"),
    script:
        "../scripts/predict.py"


rule controls:
    """The baselines that need the model: log-probability, and random weights."""
    input:
        **PROBE,
    output:
        result=MODEL / "controls.json",
    log:
        MODEL_LOGS / "controls.log",
    priority: 2
    conda:
        "../environment.yml"
    threads: LONG
    resources:
        **requests_for("controls"),
    params:
        job=slice_for("controls", *PROBE_SETTINGS, "probe.c", "probe.baselines", "probe.strict_fpr"),
    script:
        "../scripts/controls.py"


rule prefixes:
    """How early in a trace the probe can tell, beside the text baseline."""
    input:
        **PROBE,
    output:
        result=MODEL / "prefixes.json",
    log:
        MODEL_LOGS / "prefixes.log",
    priority: 2
    conda:
        "../environment.yml"
    threads: LONG
    resources:
        **requests_for("prefixes"),
    params:
        job=slice_for("prefixes", *PROBE_SETTINGS, "probe.prefixes", "probe.baselines"),
    script:
        "../scripts/prefixes.py"
