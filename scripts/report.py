from probeworks.workflow.runner import run
lazy from probeworks.report.build import rebuild


def main(job):
    rebuild(job.root, job.study.report, job.study.extra_audits(), job.threads)


run(main, snakemake, is_light=True)
