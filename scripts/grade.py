lazy from pathlib import Path

from probeworks.workflow.runner import run
lazy from probeworks.common.progress import log
lazy from probeworks.common.storage import write_json_lines
lazy from probeworks.generation.answers import load_answers
lazy from probeworks.generation.grading import Grader, describe_counts, grade_all
lazy from probeworks.generation.prompts import load_prompts
lazy from probeworks.results.result import Result


def main(job):
    prompts, notes = load_prompts(job.input.prompts)
    answers = {row: own for path in job.input.answers for row, own in load_answers(path).items()}
    lines, counts = grade_all(Grader.of(job.study.generate), prompts, answers)
    write_json_lines(Path(job.output.graded), lines)
    log.info("%s", describe_counts(counts))
    job.save(Result(facts={**counts, "notes": notes}))


run(main, snakemake, is_light=True)
