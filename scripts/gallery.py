lazy import shutil

from probeworks.workflow.runner import run


def main(job):
    shutil.copytree(job.root / "report" / "figures", job.output.gallery)


run(main, snakemake)
