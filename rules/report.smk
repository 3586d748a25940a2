localrules:
    figures,
    documents,
    gallery,


# Every other stage reuses this rule: a job takes its inputs' receipts and leaves its own.
rule figures:
    input:
        schedule.inputs("figures"),
    output:
        schedule.receipt("figures"),
    log:
        schedule.log("figures"),
    conda:
        WORKFLOW / "environment.yml"
    threads: schedule.threads(alone=True)
    params:
        command=[sys.executable, WORKFLOW / "scripts" / "run_job.py"],
        results=lambda wildcards: schedule.results.root,
    shell:
        "{params.command:q} {params.results:q} {output:q} {threads}"


# The post, the paper and their sources.
use rule figures as documents with:
    input:
        schedule.inputs("documents"),
    output:
        schedule.receipt("documents"),
    log:
        schedule.log("documents"),
    threads: 1


rule report:
    input:
        schedule.receipt("documents").format(job="study"),


# The figures once more, as declared outputs, which is what `snakemake --report` shows.
rule gallery:
    input:
        rules.report.input,
    output:
        report(
            directory(schedule.results.work / "gallery"),
            patterns=["{figure}.svg"],
            caption="../report/caption.rst",
            category="Figures",
        ),
    log:
        schedule.results.log("gallery"),
    conda:
        WORKFLOW / "environment.yml"
    params:
        figures=lambda wildcards: schedule.results.root / "figures",
        captions=schedule.captions,
    shell:
        "cp -r {params.figures:q} {output:q} 2>{log:q}"
