"""Roughly how much arithmetic each kind of job does, for estimates and for a cluster's time limits."""

from probeworks.config.schema import Study


def rows_passed(study: Study, stage: str, rows: int) -> float:
    """Whole forward passes of one row. A backward pass counts as one more, since the weights are frozen."""
    attack, steering, arms, held_out = study.audits.obfuscation, study.audits.causal, study.arms, study.split.test
    baselines = study.probe.baselines
    return {
        "cache": rows / study.cache.shards,
        "controls": rows * (0.6 * ("random_weights" in baselines) + 0.8 * ("logprob" in baselines)),
        "obfuscation": 2 * attack.rows * attack.steps * (len(attack.penalties) + 0.3),
        "causal": 400 + 0.4 * steering.rows * (2 * steering.permutations + 3 * steering.random_directions + 20),
        "forecast": 10 * arms.batch + 150,
        "arm": 2 * arms.steps * arms.batch + held_out * rows + arms.refit_rows / 2 + 10 * arms.fluency_rows,
        "heads": study.heads.rows * (4 + ("arms" in study.stages) * arms.seeds * (6 + study.heads.random_sets / 2)),
    }.get(stage, 0)
