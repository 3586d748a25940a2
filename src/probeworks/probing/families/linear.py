"""The plain linear learner for each kind of target, which the baselines use."""

from probeworks.data.target import Numbers, Target
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.families.ridge import Ridge
from probeworks.probing.learner import Learner


def linear_learner(target: Target) -> Learner:
    return (Ridge() if isinstance(target, Numbers) else Logistic()).aimed_at(target)
