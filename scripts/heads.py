lazy from pathlib import Path

from probeworks.workflow.runner import run
lazy from probeworks.config.schema import Run
lazy from probeworks.heads.survey import measure_heads
lazy from probeworks.results.result import Result


def main(job):
    adapters = [(Run(**own), Path(folder)) for own, folder in zip(job.params["runs"], job.input.adapters, strict=True)]
    blocks = Result.load(job.input.base[0]).facts.get("blocks", [0]) if adapters else [0]
    job.save(measure_heads(job.experiment, job.probe, job.study.heads, adapters, blocks[0]))


run(main, snakemake, runs_model=True)
