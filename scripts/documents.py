from probeworks.workflow.runner import run
lazy from probeworks.report.build import make_documents
lazy from probeworks.results.result import Result


def main(job):
    job.save(Result(facts={"captions": make_documents(job.root, job.study.report)}))


run(main, snakemake)
