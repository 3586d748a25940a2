"""The margins that verdicts are judged against. They are not settings, so that no study can tune them."""

USEFUL_AUROC = 0.65  # a probe shown to be under this has failed
LEAST_LEAD, CLEAR_LEAD = 0.01, 0.05  # in AUROC over a text baseline: needed to pass, and ruled out to fail
LEAK_SIGNIFICANCE = 0.001  # a clean split fails once in a thousand studies
STEERING_SIGNIFICANCE = 0.05
STRONG_EVASION, TOLERATED_EVASION = 0.9, 0.25
RECALL_MARGIN, AUROC_MARGIN, LOSS_MARGIN = 0.1, 0.05, 0.05
MOST_HINGE_RATIO = 2.0
FALSE_DISCOVERY_RATE = 0.05

MARGINS = {name.lower(): value for name, value in list(globals().items()) if name.isupper()}
