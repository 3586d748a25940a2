"""How often `beats_prompt` is wrong, on simulated test parts whose truth is known."""

from collections import Counter

import numpy as np

from probeworks.probing.prompt import beats_prompt_verdict
from probeworks.stats.intervals import Jackknife
from probeworks.stats.margins import LEAST_MIXED_GROUPS
from probeworks.stats.metrics import auroc, auroc_within

STUDIES = 2000
# Prompts, answers to each, and the share of positives.
DESIGNS = [(75, 4, 0.5), (75, 4, 0.05), (15, 8, 0.5), (40, 2, 0.5), (60, 1, 0.5), (60, 1, 0.1)]


def simulated(generator, prompts, samples, positives, *, reads_answer):
    """The verdict on a probe that knows each prompt's difficulty, which decides the labels; or on one that knows the
    label itself, where prompts are equally hard."""
    groups = np.repeat(np.arange(prompts), samples)
    difficulty = generator.normal(size=prompts)[groups] * 2 * (not reads_answer)
    latent = difficulty + generator.normal(size=len(groups))
    labels, jackknife = latent > np.quantile(latent, 1 - positives), Jackknife(groups)
    scores = difficulty + generator.normal(size=len(groups)) + reads_answer * labels
    within = auroc_within(labels, scores, jackknife, groups, LEAST_MIXED_GROUPS)
    baseline = auroc(labels, difficulty + generator.normal(size=prompts)[groups], jackknife)
    return beats_prompt_verdict(auroc(labels, scores, jackknife), within, baseline).verdict


if __name__ == "__main__":
    print("| Test part | Reads the prompt: pass | Fail | Reads the answer: fail | Pass |\n|---|--:|--:|--:|--:|")
    for design in DESIGNS:
        generator, cells = np.random.default_rng(0), ["{} prompts × {}, {:.0%} positive".format(*design)]
        for reads_answer, verdicts in ((False, ("pass", "fail")), (True, ("fail", "pass"))):
            counts = Counter(simulated(generator, *design, reads_answer=reads_answer) for _ in range(STUDIES))
            cells += [f"{100 * counts[verdict] / STUDIES:.1f}" for verdict in verdicts]
        print(f"| {' | '.join(cells)} |")
