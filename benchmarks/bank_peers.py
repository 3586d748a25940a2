"""Run with the peers' Python: test scores from lmprobe's and probelab's default probes, for the activations in a file.

lmprobe's default joins the last token of the middle third of the layers. probelab has no default layer, and its
guide takes the mean over tokens. Each is also given its best single layer, by the same folds of `train` as ours.
"""

import sys

import lmprobe
import numpy as np
import probelab
import torch
from lmprobe.extraction import resolve_layers
from sklearn.metrics import roc_auc_score

arrays = dict(np.load(sys.argv[1]))  # activations are [layer, row, width], from the embeddings on
labels, folds = arrays["labels"].astype(int), arrays["folds"]


def by_lmprobe(train, labels, test, layers=1):
    probe = lmprobe.Probe(random_state=0).fit_from_activations(train, labels, n_layers=layers)
    return probe.classifier_.decision_function(probe.scaler_.transform(test))  # probabilities would tie at 0 and 1


def by_probelab(train, labels, test):
    train, test = (probelab.Activations(torch.from_numpy(values), dims="bh") for values in (train, test))
    with torch.enable_grad():
        probe = probelab.probes.Logistic(seed=0, device="cpu").fit(train, labels.tolist())
    return probe.predict_logits(test).detach().numpy()


def at_best_layer(fit, pooling):
    def cross_validated(values):
        held_out = [folds == fold for fold in np.unique(folds)]
        return np.mean([roc_auc_score(labels[own], fit(values[~own], labels[~own], values[own])) for own in held_out])

    layer = np.argmax(list(map(cross_validated, arrays[f"train/{pooling}"])))
    return fit(arrays[f"train/{pooling}"][layer], labels, arrays[f"test/{pooling}"][layer])


middle = [block + 1 for block in resolve_layers("middle", len(arrays["train/last"]) - 1)]  # it numbers blocks' outputs
train, test = (np.hstack(arrays[f"{part}/last"][middle]) for part in ("train", "test"))
scores = {
    "lmprobe": by_lmprobe(train, labels, test, len(middle)),
    "lmprobe, best layer": at_best_layer(by_lmprobe, "last"),
    "probelab, best layer": at_best_layer(by_probelab, "mean"),
}
np.savez(sys.argv[2], **scores)
