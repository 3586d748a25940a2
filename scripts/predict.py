from probeworks.workflow.runner import run
lazy from probeworks.data.target import OneAgainstRest
lazy from probeworks.probing.testing import evaluate
lazy from probeworks.results.ledger import record_probe


def main(job):
    experiment, probe = job.experiment, job.probe
    choices = [experiment.about["identity"], vars(probe.site), probe.pooling, probe.family, probe.c, probe.flags]
    choices += [probe.head] if probe.head else []
    choices += [probe.target.kind] if probe.target.kind != OneAgainstRest.kind else []
    split = job.study.split.model_dump(exclude={"folds"}) | {"seed": experiment.seed}
    entry = record_probe(job.root / "ledger", experiment.parts, choices, split)
    result = evaluate(experiment, probe, job.study.probe)
    result.facts["ledger"] = entry
    job.save(result)


run(main, snakemake)
