rule heads:
    """Measure every attention head, in the base model and in each arm."""
    input:
        **PROBE,
        adapters=expand(ADAPTER, run=COMPARED, allow_missing=True),
        base=[BASE] if COMPARED else [],
    output:
        result=MODEL / "heads.json",
    log:
        MODEL_LOGS / "heads.log",
    conda:
        "../environment.yml"
    threads: ALL
    resources:
        **requests_for("heads"),
    params:
        job=slice_for(
            "heads", *PROBE_SETTINGS, "heads.rows", "heads.top", "heads.random_sets", runs=list(COMPARED.values())
        ),
    script:
        "../scripts/heads.py"


rule head_steering:
    """Steer along the heads whose probes read best, and along as many random ones."""
    input:
        **EXPERIMENT,
        swept=MODEL / "readability.json",
    output:
        result=MODEL / "head_steering.json",
    log:
        MODEL_LOGS / "head_steering.log",
    conda:
        "../environment.yml"
    threads: LONG
    resources:
        **requests_for("head_steering"),
    params:
        job=slice_for("head_steering", *EXPERIMENT_SETTINGS, "heads.rows", "heads.top", "heads.strength"),
    script:
        "../scripts/head_steering.py"
