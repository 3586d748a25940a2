# These two may need the network, which a cluster's nodes may lack.
localrules:
    data,
    fetch,


rule data:
    """Read and check the data, group related rows, and split them."""
    input:
        as_input(data_files(study)),
        expand(GENERATIONS, model=MODELS) if study.generate else [],
    output:
        dataset=WORK / "dataset.json",
        result=WORK / "data.json",
        tracked=[] if study.generate else touch(TRACKED),
    log:
        LOGS / "data.log",
    conda:
        "../environment.yml"
    params:
        job=slice_of_graded(
            "data",
            *["data", "transfer", "behaviour", "seed", "probe.pooling"],
            *["split.calibration", "split.test", "split.near_duplicates"],
            *["models.name", "models.alias", "models.revision", "models.transcripts", "models.trust_remote_code"],
            files=data_files(study),
        ),
    script:
        "../scripts/data.py"


rule fetch:
    """Download a model and pin its commit, once the data have passed their checks."""
    input:
        as_input(model_files(study)),
        WORK / ("prompts.json" if study.generate else "data.json"),
    output:
        result=MODEL / "fetch.json",
    log:
        MODEL_LOGS / "fetch.log",
    conda:
        "../environment.yml"
    params:
        job=slice_for(
            "fetch",
            *(f"models.{key}" for key in ("name", "revision", "adapter", "activations")),
            files=fetched_files(study),
        ),
    script:
        "../scripts/fetch.py"
