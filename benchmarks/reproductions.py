"""Our figures beside the published ones, from the results of config/reproductions/."""

from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import probeworks
from probeworks.data.builtin import ADJECTIVES
from probeworks.report.findings import Findings

NAME_MOVERS = ((9, 6), (9, 9), (10, 0))


def findings(name):
    return Findings.load(Path("results", name), quote_data=False).models[0]


def unstandardised_cosines():
    """As Tigges et al. fit it: to the raw activations, with C = 1. At layers 0 and 1."""
    texts = [f"I thought this movie was {word}" for words in ADJECTIVES.values() for word in words]
    labels = np.array([label == "positive" for label, words in ADJECTIVES.items() for _ in words])
    for values in (
        probeworks.extract(probeworks.load_model("openai-community/gpt2"), texts, [0, 1]).numpy().swapaxes(0, 1)
    ):
        weight = LogisticRegression().fit(values, labels).coef_[0]
        difference = values[labels].mean(axis=0) - values[~labels].mean(axis=0)
        yield f"{weight @ difference / np.linalg.norm(weight) / np.linalg.norm(difference):.3f}"


world, names, sentiment = map(findings, ("world-map", "name-movers", "sentiment-direction"))
attention = [
    names.result("heads", metric="attention_to_mark_receiver", layer=at, head=head) for at, head in NAME_MOVERS
]
print("R² of the map (0.553):", world.result("metrics", subject="probe", metric="r2").ci)
print("Name movers' attention (0.59):", f"{np.mean([head.value for head in attention]):.3f}")
print("Logit difference (3.56):", names.result("behaviour", metric="margin").ci)
print("Cosine of the sentiment directions (0.991):", f"{sentiment.probe.mean_difference_cosine:.3f}")
print("The same without standardising, at layers 0 and 1:", *unstandardised_cosines())
