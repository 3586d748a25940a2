from probeworks.workflow.runner import run
lazy from probeworks.generation.prompts import read_prompts, save_prompts
lazy from probeworks.workflow.places import downloads_folder


def main(job):
    save_prompts(job.output.prompts, *read_prompts(job.study.data, job.study.seed, downloads_folder(job.root)))


run(main, snakemake, is_light=True)
