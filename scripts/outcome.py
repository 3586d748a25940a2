from probeworks.workflow.runner import run
lazy from probeworks.arms.comparison import compare_arms
lazy from probeworks.results.result import Result


def main(job):
    job.save(compare_arms(list(map(Result.load, job.input.runs)), job.experiment.parts, job.probe))


run(main, snakemake)
