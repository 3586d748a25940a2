"""Are the scores taken during generation those that are taken offline?"""

from collections.abc import Sequence

import numpy as np

from probeworks.audits.audit import Audit
from probeworks.common.errors import StudyError
from probeworks.config.base import Count
from probeworks.model.example import Example
from probeworks.results.result import Result
from probeworks.stats.verdict import Check, Verdict
lazy from probeworks.model.anatomy import tolerance
lazy from probeworks.model.core import Model
lazy from probeworks.probing.experiment import Experiment
lazy from probeworks.probing.probe import Probe
lazy from probeworks.probing.streaming import Streamed, prompts_from, stream_examples

SHOWN_TOKENS = 60
STREAM = Check(
    "stream",
    "Do live scores match offline ones?",
    {
        "pass": "Scores taken during generation match those taken offline.",
        "fail": "Scores taken during generation differ from those taken offline.",
        "inconclusive": "The probe could not be checked during generation.",
    },
    needs_readable=False,
)


def stream_verdict(model: Model, probe: Probe, prompts: Sequence[Example], streamed: Sequence[Streamed]) -> Verdict:
    """Score the finished generations offline, and compare."""
    finished, live = [], []
    for index, prompt in enumerate(prompts):
        scored = [token for token in streamed if token.prompt == index and token.score is not None]
        ids = prompt.ids + tuple(token.token for token in scored if token.generated)
        finished.append(Example(ids, tuple(token.position for token in scored)))
        live += [token.score for token in scored]
    offline = probe.by_token().score_examples(model, finished)
    scale = max(offline.std(), probe.spread)
    allowed = 3 * tolerance(model.dtype)
    gap = float(np.abs(offline - np.array(live)).max() / scale)
    reason = (
        f"Over {len(live)} tokens, live and offline scores differ by at most {max(gap, 1e-6):.6f} standard deviations."
    )
    if gap >= allowed:
        return Verdict("stream", "fail", reason)
    if np.abs(np.roll(offline, 1) - np.array(live)).max() / scale < allowed:  # the positive control
        return Verdict("stream", "inconclusive", f"{reason} But scores shifted by a token would agree as well.")
    return Verdict("stream", "pass", reason)


class Stream(Audit):
    """Generates from a few test rows, scoring each token as it is made."""

    checks = (STREAM,)
    quoting_tables = ("stream",)

    rows: Count = 4
    """Test rows used as prompts."""
    new_tokens: Count = 16
    """Tokens generated for each."""

    def measure(self, experiment: Experiment, probe: Probe) -> Result:
        model = experiment.model
        rows = experiment.parts.test.spread(self.rows, experiment.seed).rows
        try:
            prompts = prompts_from(model, probe, rows)
            room = (model.max_tokens or np.inf) - max(len(prompt.ids) for prompt in prompts) + 1
            streamed = list(stream_examples(model, probe, prompts, int(min(self.new_tokens, room))))
        except StudyError as error:
            return Result(verdicts=[Verdict("stream", "inconclusive", str(error))])
        table = []
        for line, row in enumerate(rows):
            tokens = [token for token in streamed if token.prompt == line]
            for token in tokens[-SHOWN_TOKENS - self.new_tokens :]:
                where = {"line": line, "row": row.number, "token": token.position, "piece": token.text}
                table.append({**where, "generated": token.generated, "score": token.score, "pooled": token.pooled})
        return Result({"stream": table}, [stream_verdict(model, probe, prompts, streamed)])

    def rows_passed(self) -> float:
        return self.rows * self.new_tokens
