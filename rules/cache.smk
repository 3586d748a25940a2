SHARDS = expand(MODEL / "cache/{shard}.json", shard=range(study.cache.shards), allow_missing=True)


rule tokenise:
    """Turn the rows into one model's examples, and record what later jobs must know of that model."""
    input:
        dataset=WORK / "dataset.json",
        fetched=MODEL / "fetch.json",
    output:
        corpus=MODEL / "corpus.json",
        result=MODEL / "tokenise.json",
    log:
        MODEL_LOGS / "tokenise.log",
    conda:
        "../environment.yml"
    resources:
        **requests_for("tokenise"),
    params:
        job=slice_of_graded(
            "tokenise",
            *["models", "data", "transfer", "probe.layers", "probe.sites", "probe.pooling"],
        ),
    script:
        "../scripts/tokenise.py"


rule cache:
    """Extract one share of the activations into the store, which keeps them by content."""
    input:
        **EXPERIMENT,
    output:
        result=MODEL / "cache/{shard}.json",
    log:
        MODEL_LOGS / "cache/{shard}.log",
    wildcard_constraints:
        shard=r"\d+",
    conda:
        "../environment.yml"
    threads: HALF
    resources:
        **requests_for("cache"),
    params:
        job=slice_for(
            "cache", *EXPERIMENT_SETTINGS, "cache.shards", "probe.pooling", "probe.position_rows", "probe.baselines"
        ),
    script:
        "../scripts/cache.py"
