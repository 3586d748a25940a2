"""An audit with a table, a figure and a verdict: does the probe work on short texts and on long ones?"""

import numpy as np
lazy from matplotlib.figure import Figure

import probeworks

BY_LENGTH = probeworks.Check(
    "by_length",
    "Is it above chance at every length?",
    {
        "pass": "The probe is above chance in every band of text length.",
        "fail": "In one band of text length the probe is of no use.",
        "inconclusive": "Whether the probe works at every text length is not settled.",
    },
)
USEFUL_AUROC = 0.65


class ByLength(probeworks.Audit):
    checks = (BY_LENGTH,)
    tables = ("by_length",)
    figure = "by_length"
    section = probeworks.Section(
        "Does it work at every length?",
        "We cut the test part into bands of about equal size by length, and score each alone.",
        "Test AUROC in each band of length, the shortest first, with 95% intervals.",
    )

    bands: int = 2  # a setting

    def measure(self, experiment, probe):
        test = experiment.parts.test.as_two_classes()
        by_length = np.argsort([len(example.ids) for example in test.examples], kind="stable")
        table = []
        for band, indices in enumerate(np.array_split(by_length, self.bands), 1):
            rows = test.at(indices)
            auroc = rows.target.resampled(rows.labels, experiment.scores(rows, probe), rows.jackknife).estimate()
            table.append({"band": band, "metric": "auroc", **auroc._asdict()})
        if all(row["low"] > 0.5 for row in table):
            verdict = "pass"
        else:
            verdict = "fail" if any(row["high"] < USEFUL_AUROC for row in table) else "inconclusive"
        reason = f"The lowest AUROC in {self.bands} bands is {min(row['value'] for row in table):.3f}."
        return probeworks.Result({"by_length": table}, [probeworks.Verdict("by_length", verdict, reason)])

    @classmethod
    def draw(cls, model):
        rows = model.select("by_length")
        figure = Figure(figsize=(5.5, 1.8), layout="constrained")
        axes = figure.subplots()
        axes.errorbar(rows.band, rows.value, [rows.value - rows.low, rows.high - rows.value], fmt="o")
        axes.axhline(0.5, color="black", linestyle=":")
        axes.set(xlabel="Band of length", ylabel="AUROC", xticks=rows.band, xmargin=0.3)
        return figure
