from probeworks.workflow.runner import run
lazy from probeworks.heads.steering import steer_heads
lazy from probeworks.results.result import Result


def main(job):
    job.save(steer_heads(job.experiment, Result.load(job.input.swept).tables["head_probes"], job.study.heads))


run(main, snakemake, runs_model=True)
