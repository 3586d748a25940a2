"""Forecast what training will do, before any of it starts."""

from probeworks.arms.adapters import fresh_adapter
from probeworks.arms.forecasting import compute_forecasts
from probeworks.arms.objective import Objective
from probeworks.probing.monitor import Monitor
from probeworks.stages.trainable import Trainable
from probeworks.workflow.context import Context


def run(context: Context) -> None:
    inputs, study = Trainable(context), context.study
    context.facts = {"forecasts": []}
    if inputs.probe.site.blocks_below:
        rows, _ = inputs.lora_and_refit_rows
        # Cached here, or arms that run side by side would each extract them.
        for blocks in (*map(inputs.frozen_blocks, study.seeds), inputs.unadapted_blocks()):
            blocks.fill()
        model, probe = inputs.model, inputs.probe
        objective = Objective(model, rows, Monitor(probe, model.device), inputs.features(rows).score(probe), study.arms)
        with fresh_adapter(model, study.arms, probe.site, study.seed):
            context.facts = {"forecasts": compute_forecasts(objective, study.seed)}
