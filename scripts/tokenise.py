from probeworks.workflow.runner import run
lazy from probeworks.cache.activations import store_facts
lazy from probeworks.cache.imported import describe_dump
lazy from probeworks.data.dataset import Dataset
lazy from probeworks.model.examples import corpus_for
lazy from probeworks.model.loading import load_skeleton
lazy from probeworks.results.result import Result


def main(job):
    study, spec = job.study, job.study.models[0]
    dataset, fetched = Dataset.load(job.input.dataset), store_facts(spec, Result.load(job.input.fetched).facts)
    model = load_skeleton(spec, fetched["revision"]) if spec.activations else job.model(fetched)
    corpus, sizes = corpus_for(model, spec, study, dataset.rows, dataset.facts)
    if spec.activations:
        sites, about = describe_dump(model, spec, corpus, study.probe)
        about["identity"] = fetched["digest"]
    else:
        sites, about = list(dict.fromkeys(model.sites(study.probe.layers, study.probe.sites))), model.describe()
    facts = fetched | sizes | about
    facts["sites"] = [vars(site) for site in sites]
    facts["site_widths"] = [model.width_of(site.kind) for site in sites]
    corpus.save(job.output.corpus)
    job.save(Result(facts=facts))


run(main, snakemake, runs_model=True)
