JOBS = ["tokenise", "readability", "probe", "predict", "controls", "leakage", *AUDIT_RULES.values()]
JOBS += ["forecast", "outcome", "score_forecasts"] if study.runs else []
JOBS += ["prefixes"] if study.probe.prefixes != [] else []
JOBS += ["monitor", "stress", "text_attack"] if "monitor" in study.stages else []
JOBS += ["monitor_arms"] if "monitor" in study.stages and study.runs else []
JOBS += ["head_steering"] if study.probes_heads else []
JOBS += ["heads"] if "heads" in study.stages else []
JOBS += ["grade", *(f"generate/{shard}" for shard in range(study.cache.shards))] if study.generate else []
BY_MODEL = [*(MODEL / f"{job}.json" for job in JOBS), *SHARDS, *([*RUNS, BASE] if study.runs else [])]
RESULTS = [WORK / "data.json", *(path for model in MODELS for path in expand(BY_MODEL, model=model))]
TABLES = [ROOT / "manifest.json", *expand(TABLE, table=table_names(study))]
DOCUMENTS = ["index.html", "post.md", "paper.pdf", "paper.tex", "references.bib", "numbers.tex", "arxiv.zip"]
AUDIT_MODULES = [type(study.audits.audit(name)).__module__ for name in study.audit_names]


localrules:
    tables,
    figures,
    documents,
    gallery,
    report,


# What is published is marked `update`, so that a failed job leaves the last good version.
rule tables:
    """Gather every job's rows, and remove the tables, probes and adapters that are no longer in the study."""
    input:
        results=RESULTS,
        tracked=TRACKED,
    output:
        [update(path) for path in TABLES],
        result=WORK / "tables.json",
    log:
        LOGS / "tables.log",
    conda:
        "../environment.yml"
    params:
        job=slice_for("tables", *(key for key in Study.model_fields if key != "cache")),
    script:
        "../scripts/tables.py"


rule figures:
    """Draw into figures/. The tables decide which there are, so the output lists them."""
    input:
        TABLES,
        WORKFLOW / "report/figures.mplstyle",
    output:
        WORK / "figures.json",
    log:
        LOGS / "figures.log",
    conda:
        "../environment.yml"
    threads: ALL
    params:
        job=slice_for("figures", "stages", "audits.extra", modules=AUDIT_MODULES, draws=True),
    script:
        "../scripts/figures.py"


rule documents:
    """The post, the paper and their sources."""
    input:
        TABLES,
        WORK / "figures.json",
        as_input(report_files(study)),
    output:
        [update(ROOT / "report" / name) for name in DOCUMENTS],
        result=WORK / "documents.json",
    log:
        LOGS / "documents.log",
    conda:
        "../environment.yml"
    params:
        job=slice_for("documents", "report", files=report_files(study), draws=True),
    script:
        "../scripts/documents.py"


rule gallery:
    """The figures with their captions, as `snakemake --report` shows them."""
    input:
        documents=WORK / "documents.json",
    output:
        gallery=report(
            directory(WORK / "gallery"), patterns=["{figure}.svg"], caption="../report/caption.rst", category="Figures"
        ),
    log:
        LOGS / "gallery.log",
    conda:
        "../environment.yml"
    params:
        job=slice_for("gallery"),
        captions=lambda wildcards, input: facts_in(input.documents).get("captions", {}),
    script:
        "../scripts/gallery.py"


rule report:
    """Rebuild the figures and documents from whatever tables there are. It has no input, so it computes nothing."""
    log:
        LOGS / "report.log",
    conda:
        "../environment.yml"
    threads: ALL
    params:
        job=slice_for("report", "report", "stages", "audits.extra", draws=True),
    script:
        "../scripts/report.py"
