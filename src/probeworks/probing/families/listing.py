"""The names that `probe.families` takes, and the learner for each."""

from probeworks.common.plugins import resolve
from probeworks.config.base import Plugin
lazy from probeworks.probing.families.estimator import Estimator
lazy from probeworks.probing.learner import Learner

FAMILIES = {
    "logistic": "probeworks.probing.families.logistic:Logistic",
    "mean_difference": "probeworks.probing.families.mean_difference:MeanDifference",
    "ridge": "probeworks.probing.families.ridge:Ridge",
    "sparse": "probeworks.probing.families.sparse:Sparse",
    "window": "probeworks.probing.families.window:Window",
    "attention": "probeworks.probing.families.attention:Attention",
    "ensemble": "probeworks.probing.families.ensemble:Ensemble",
}
POOLING_FAMILIES = ("window", "attention", "ensemble")  # need every read token, which the cache must know beforehand
Family = str | Plugin


def family_name(family: Family) -> str:
    return family if isinstance(family, str) else family.label


def family_module(family: Family) -> str:
    return FAMILIES[family].partition(":")[0] if isinstance(family, str) else family.module


def learner_for(family: Family) -> Learner:
    """A user's own is a `Learner`, or a linear scikit-learn estimator."""
    if isinstance(family, str):
        return resolve(FAMILIES[family])()
    made = family.make()
    return made if isinstance(made, Learner) else Estimator(made, tunes_C=not {"C", "alpha"} & family.arguments.keys())
