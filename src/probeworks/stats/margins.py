"""The margins that verdicts are judged against. They are not settings, so that no study can tune them."""

USEFUL_AUROC, USEFUL_R2 = 0.65, 0.1  # a probe shown to be under this has failed
LEAST_SLICE_GROUPS = 5  # that bear on a reading, for a slice to show it
LEAST_LEAD, CLEAR_LEAD = 0.01, 0.05  # in AUROC or R² over a text baseline: needed to pass, and ruled out to fail
LEAST_MIXED_GROUPS = 10  # with a prompt that has answers of both classes, for those to decide `beats_prompt`
LEAST_LIFT, CLEAR_LIFT = 0.03, 0.05  # in either, from near neighbours in `train`: needed to fail, and ruled out to pass
TOLERATED_SHIFT, CLEAR_SHIFT = (
    0.1,
    0.2,
)  # in recall or false alarms on other data or under stress: allowed, and ruled out to pass
STEERING_SIGNIFICANCE = 0.05  # also for erasure
LEAST_DOSE_RESPONSE = 0.5  # for numbers: the mean rank correlation of a text's answers with the dose
ERASED_WITHIN = 0.1  # of chance, in the probe's AUROC after erasure
STRONG_EVASION, TOLERATED_EVASION = 0.9, 0.25
RECALL_MARGIN, AUROC_MARGIN, LOSS_MARGIN = 0.1, 0.05, 0.05
SLOPE_MARGIN, SPEARMAN_MARGIN, USEFUL_SPEARMAN = 0.1, 0.1, 0.3  # the same for numbers, as 2 × AUROC − 1
LEAST_HINGE_FALL, LEAST_CONTROL_FALL = 0.1, 0.5  # as shares of the hinge before training
MOST_HINGE_RATIO = 2.0
FALSE_DISCOVERY_RATE = 0.05

MARGINS = {name.lower(): value for name, value in list(globals().items()) if name.isupper()}
