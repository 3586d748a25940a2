"""A fourth arm, the opposite of `evade`: it trains the model to set the probe off on negatives."""

import probeworks


class FalseAlarms(probeworks.Penalty):
    def __call__(self, units, settings):
        shortfall = (units.probe.threshold - units.scores) / units.probe.spread + settings.margin
        return shortfall.relu() * ~units.labels
