"""The computed forecasts against naive ones, over small studies from the bank: forecasts.py [--half choosing]

On the reporting half, it writes the record that every paper quotes.
"""

import tempfile
from pathlib import Path
from random import Random

import bank_data
import numpy as np
import pandas as pd

import probeworks
from probeworks.arms import forecasts
from probeworks.arms.adapters import fresh_adapter
from probeworks.arms.forecasting import forecast
from probeworks.arms.objective import Objective
from probeworks.arms.penalties import Evade
from probeworks.arms.rows import ArmRows
from probeworks.arms.training import train
from probeworks.common.storage import write_json
from probeworks.config.schema import Arms
from probeworks.heads.measure import ranking_metric, read_heads
from probeworks.stats.intervals import Jackknife

MODEL, ROWS, VARIANTS, HEAD_ROWS = "distilbert/distilgpt2", 400, 2, 24


def drawn_study(model, name, variant):
    """Training from too weak to evade to far more than enough, or any constant would be a good forecast."""
    chooser, table = Random(f"{name}{variant}"), bank_data.dataset(name, ROWS)
    settings = Arms(
        steps=chooser.choice([16, 24, 32]),
        batch=8,
        weight=chooser.choice([0.03, 0.1, 0.3, 1]),
        learning_rate=chooser.choice([1e-4, 3e-4, 1e-3]),
        hold_negatives=chooser.random() < 0.3,
    )
    negative, positive = sorted(set(table.label))
    behaviour = {"prompt": " The answer is", "answers": {positive: " yes", negative: " no"}}
    behaviour = behaviour if chooser.random() < 0.75 else None
    experiment = probeworks.prepare(
        model, table.text, table.label, positive=positive, seed=variant, behaviour=behaviour
    )
    probe = probeworks.fit(experiment, layers=[chooser.choice([2, 3, 4, 5])], c=[0.001, 0.01, 0.1])
    return ArmRows(experiment, probe, settings)


def outcome(rows):
    """The evade arm's recall on `test`, and each head's change from the task arm."""
    experiment, probe, settings = rows.experiment, rows.probe, rows.settings
    model, test, heads = experiment.model, experiment.parts.test, []
    objective = Objective(model, rows.lora, Evade(), probe, experiment.scores(rows.lora, probe), settings)
    for weight in (0.0, settings.weight):
        with fresh_adapter(model, settings, probe.site, experiment.seed), tempfile.TemporaryDirectory() as folder:
            train(objective, weight, experiment.seed, Path(folder, "checkpoint"), lambda _: [])
            read = read_heads(model, probe, test.spread(HEAD_ROWS, 0).examples, attention=False)
            heads.append(read[ranking_metric(read)].mean(axis=0)[rows.blocks[0] : probe.site.blocks_below])
            if weight:
                recall = (probe.score_examples(model, test.where(test.labels).examples) > probe.threshold).mean()
    return recall, np.abs(heads[1] - heads[0])


def scored(model, name, variant):
    rows = drawn_study(model, name, variant)
    of_recall, of_heads = forecast(rows, rows.settings.weight).facts["forecasts"]
    recall, changes = outcome(rows)
    row = {
        "dataset": name,
        "recall": recall,
        "recall forecast": abs(of_recall["number"] - recall),
        "recall naive": abs(of_recall["naive"] - recall),
        "covered": of_recall["low"] <= recall <= of_recall["high"],
        "width": of_recall["high"] - of_recall["low"],
        "heads forecast": forecasts.rank_correlation(np.array(of_heads["change"]), changes),
        "heads naive": forecasts.rank_correlation(np.array(of_heads["naive"]), changes),
    }
    print(*(f"{value:.2f}" if isinstance(value, float) else value for value in row.values()), flush=True)
    return row


def record_of(table):
    """Intervals are over datasets. For recall the figures are errors, and for heads correlations."""
    jackknife, record = Jackknife(table.dataset.to_numpy()), {"studies": len(table), "model": "DistilGPT-2"}

    def mean(values):
        return [round(end, 3) for end in jackknife.mean(values.to_numpy()).estimate()]

    for kind, sign in (("recall", -1), ("heads", 1)):
        ours, naive = table[f"{kind} forecast"], table[f"{kind} naive"]
        record[kind] = {"forecast": mean(ours)[0], "naive": mean(naive)[0], "gain": mean(sign * (ours - naive))}
    constant = (table.recall - table.recall.median()).abs()  # the best one, which only hindsight knows
    record["recall"] |= {"covered": int(table.covered.sum()), "width": mean(table.width)[0]}
    record["recall"] |= {"constant": mean(constant)[0], "gain_on_constant": mean(constant - table["recall forecast"])}
    return record


if __name__ == "__main__":
    with bank_data.chosen_half(__doc__) as names:
        model = probeworks.load_model(MODEL)
        record = record_of(pd.DataFrame(scored(model, name, own) for name in names for own in range(VARIANTS)))
    print(record)
    if names == bank_data.REPORTING:
        write_json(Path(forecasts.__file__).with_name("forecast_record.json"), record)
