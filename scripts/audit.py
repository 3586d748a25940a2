from probeworks.workflow.runner import run


def main(job):
    audit = job.study.audits.audit(job.params["audit"])
    job.save(audit.run(job.experiment, job.probe))


run(main, snakemake, runs_model=True)
