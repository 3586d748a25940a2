lazy from pathlib import Path

from probeworks.workflow.runner import run
lazy from probeworks.probing.fitting import describe_probe, fit_probe
lazy from probeworks.results.result import Result


def main(job):
    choice = Result.load(job.input.choice).facts
    probe = fit_probe(job.experiment, job.learner(choice["family"]), choice, job.study.probe.strict_fpr)
    probe.save(Path(job.output.probe[0]).parent)
    job.save(describe_probe(job.experiment, probe))


run(main, snakemake)
