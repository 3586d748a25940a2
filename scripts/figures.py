from probeworks.workflow.runner import run
lazy from probeworks.report.build import make_figures


def main(job):
    make_figures(job.root, job.study.extra_audits(), job.threads)


run(main, snakemake)
