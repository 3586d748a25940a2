from probeworks.workflow.runner import run
lazy from probeworks.cache.activations import store_facts, store_key
lazy from probeworks.common.code import code_digest
lazy from probeworks.common.progress import log
lazy from probeworks.common.storage import digest
lazy from probeworks.generation.answering import Answerer
lazy from probeworks.generation.answers import AnswerStore, save_answers
lazy from probeworks.generation.capture import Capture
lazy from probeworks.generation.prompts import load_prompts, share_of
lazy from probeworks.results.result import Result
lazy from probeworks.workflow.places import cache_folder


def main(job):
    study, (prompts, _) = job.study, load_prompts(job.input.prompts)
    about = store_facts(study.models[0], Result.load(job.input.fetched).facts)
    activations, key = job.activations(about), digest(store_key(about), code_digest("probeworks.generation.sampling"))
    answerer = Answerer(
        lambda: activations.model,
        study.generate,
        study.seed,
        study.data.chat_arguments,
        AnswerStore(cache_folder(job.root, study.cache) / "answers" / key),
        Capture(activations, study.data, study.probe, len(prompts) * study.generate.samples),
    )
    save_answers(job.output.answers, answerer(share_of(prompts, int(job.wildcards.shard), study.cache.shards)))
    log.info("%d answers generated; any others were stored", answerer.generated)
    job.save(Result(facts={"generated": answerer.generated}))


run(main, snakemake, runs_model=True)
