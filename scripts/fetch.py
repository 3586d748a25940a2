from probeworks.workflow.runner import run
lazy from probeworks.model.files import fetch
lazy from probeworks.results.result import Result


def main(job):
    job.save(Result(facts=fetch(job.study.models[0], job.root / "work" / "fetched")))


run(main, snakemake, is_light=True)
