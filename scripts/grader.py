from probeworks.workflow.runner import run
lazy from probeworks.generation.grading import check_study
lazy from probeworks.generation.prompts import load_prompts
lazy from probeworks.results.result import Result


def main(job):
    check_study(job.study, load_prompts(job.input.prompts)[0])
    job.save(Result())


run(main, snakemake, is_light=True)
