lazy from pathlib import Path

from probeworks.workflow.runner import run
lazy from probeworks.results.gather import gather_files
lazy from probeworks.results.result import Result


def main(job):
    gather_files(job.root, job.study, list(map(Path, job.input.results)))
    job.save(Result())


run(main, snakemake)
