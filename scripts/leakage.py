from probeworks.workflow.runner import run
lazy from probeworks.audits.leakage import Leakage


def main(job):
    job.save(Leakage(coin_flips=job.study.audits.coin_flips).run(job.experiment, job.probe))


run(main, snakemake)
