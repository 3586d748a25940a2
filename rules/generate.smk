# The models answer the data's prompts, and their graded answers are what the `data` rule reads.
ANSWERS = expand(MODEL / "answers/{shard}.json", shard=range(study.cache.shards), allow_missing=True)
CAPTURE_SETTINGS = [
    *(f"data.{key}" for key in ("read", "level", "too_long", "max_tokens")),
    *(f"probe.{key}" for key in ("layers", "sites", "pooling", "position_rows")),
]


localrules:
    prompts,
    grader,
    grade,


rule prompts:
    """Read and check the prompts."""
    input:
        as_input(prompt_files(study)),
    output:
        prompts=WORK / "prompts.json",
        tracked=touch(TRACKED),
    log:
        LOGS / "prompts.log",
    conda:
        "../environment.yml"
    params:
        job=slice_for("prompts", "seed", *(f"data.{key}" for key in PROMPT_SETTINGS), files=prompt_files(study)),
    script:
        "../scripts/prompts.py"


# It goes first by its priority and threads. As an input of `generate` it would rerun that, and as an `ancient` one it
# would hide a change to that rule's own params.
rule grader:
    """Check the grader against the prompts' columns, before any answer is paid for."""
    input:
        prompts=WORK / "prompts.json",
    output:
        result=WORK / "grader.json",
    log:
        LOGS / "grader.log",
    priority: 5
    conda:
        "../environment.yml"
    threads: ALL
    params:
        job=slice_for("grader", "data", "behaviour", "generate"),
    script:
        "../scripts/grader.py"


rule generate:
    """Answer one share of the prompts. The store keeps each batch, so a rerun generates only what it lacks."""
    input:
        prompts=WORK / "prompts.json",
        fetched=MODEL / "fetch.json",
    output:
        answers=MODEL / "answers/{shard}.json",
        result=MODEL / "generate/{shard}.json",
    log:
        MODEL_LOGS / "generate/{shard}.log",
    wildcard_constraints:
        shard=r"\d+",
    conda:
        "../environment.yml"
    threads: HALF
    resources:
        **requests_for("generate"),
    params:
        job=slice_for(
            "generate",
            *["models", "seed", "cache", "data.chat_arguments", *CAPTURE_SETTINGS],
            *(f"generate.{key}" for key in Sampling.model_fields),
        ),
    script:
        "../scripts/generate.py"


rule grade:
    """Label each answer."""
    input:
        prompts=WORK / "prompts.json",
        checked=WORK / "grader.json",
        answers=ANSWERS,
    output:
        graded=update(GENERATIONS),
        result=MODEL / "grade.json",
    log:
        MODEL_LOGS / "grade.log",
    conda:
        "../environment.yml"
    params:
        job=slice_for("grade", "generate.grade", "generate.cut_off", modules=study.generate.grade.modules),
    script:
        "../scripts/grade.py"
