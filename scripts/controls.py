from probeworks.workflow.runner import run
lazy from probeworks.probing.controls import controls


def main(job):
    job.save(controls(job.experiment, job.probe, job.study.probe))


run(main, snakemake, runs_model=True)
