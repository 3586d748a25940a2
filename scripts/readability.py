from probeworks.workflow.runner import run
lazy from probeworks.probing.sweep import sweep


def main(job):
    experiment, device = job.experiment, job.study.models[0].device
    job.save(sweep(experiment, experiment.sites, job.study.probe, processes=job.threads, device=device))


run(main, snakemake, runs_model=True)
