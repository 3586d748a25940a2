from probeworks.workflow.runner import run
lazy from probeworks.common.progress import log
lazy from probeworks.data.dataset import load_dataset
lazy from probeworks.data.labelling import describe_labels
lazy from probeworks.results.result import Result
lazy from probeworks.workflow.places import downloads_folder


def main(job):
    dataset = load_dataset(job.study, downloads_folder(job.root))
    facts = dataset.facts
    for note in facts["notes"]:
        log.info("%s", note)
    log.info("%s", f"{facts['rows']:,} rows in {facts['groups']:,} groups")
    log.info("%s", describe_labels(facts))
    dataset.save(job.output.dataset)
    job.save(Result({"split": dataset.split_table()}, facts=facts))


run(main, snakemake, is_light=True)
