from probeworks.workflow.runner import run
lazy from probeworks.cache.contents import cache_bytes, requests, require_room, share_of
lazy from probeworks.common.progress import log
lazy from probeworks.data.size import Size
lazy from probeworks.results.result import Result


def main(job):
    experiment, study = job.experiment, job.study
    corpus, about, sites = experiment.corpus, experiment.about, experiment.sites
    widths = dict(zip(sites, about["site_widths"], strict=True))
    require_room(experiment.activations.folder, cache_bytes(study.probe, Size.of(corpus), widths, about["width"]))
    share = share_of(corpus.examples, int(job.wildcards.shard), study.cache.shards)
    wanted = requests(corpus, experiment.parts, share, sites, about["blocks"], study.probe)
    extracted = dict(zip(wanted, experiment.activations.fill(*wanted.values()), strict=True))
    log.info("%d of %d texts extracted for the sweep; the rest were cached", extracted["sweep"], len(share))
    job.save(Result(facts={"extracted": extracted}))


run(main, snakemake, runs_model=True)
