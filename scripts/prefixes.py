from probeworks.workflow.runner import run
lazy from probeworks.probing.prefixes import prefixes


def main(job):
    job.save(prefixes(job.experiment, job.probe, job.study.probe))


run(main, snakemake, runs_model=True)
