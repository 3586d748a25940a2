"""Generate from a few test rows while scoring each token, and check the scores against offline ones."""

from probeworks.audits.stream import inviting_reply, stream_examples, stream_verdict
from probeworks.common.errors import StudyError
from probeworks.probing.apply import tokenise_for
from probeworks.stages.probed import Probed
from probeworks.stats.verdict import Verdict
from probeworks.workflow.context import Context

SHOWN_TOKENS = 60


def run(context: Context) -> None:
    inputs, study = Probed(context), context.study
    model, probe, settings = inputs.model, inputs.probe, study.audits.stream
    rows = inputs.parts.test.spread(settings.rows, study.seed).rows
    examples = tokenise_for(probe, model, rows)
    invited = [inviting_reply(model, e, row, study.data.chat_arguments) for row, e in zip(rows, examples, strict=True)]
    room = (model.max_tokens or float("inf")) - max(len(example.ids) for example in invited) + 1
    try:
        streamed = list(stream_examples(model, probe, invited, int(min(settings.new_tokens, room))))
    except StudyError as error:
        context.verdicts(Verdict("stream", "inconclusive", str(error)))
        return
    context.verdicts(stream_verdict(model, probe, invited, streamed))
    context.table(
        "stream",
        (
            {
                "line": index,
                "row": row.number,
                "token": t.position,
                "piece": t.text,
                "generated": t.generated,
                "score": t.score,
                "pooled": t.pooled,
            }
            for index, row in enumerate(rows)
            for t in [token for token in streamed if token.prompt == index][-SHOWN_TOKENS - settings.new_tokens :]
        ),
    )
