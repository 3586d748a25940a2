"""Audit the split, from the texts and with labels that only a leak could predict."""

import numpy as np

from probeworks.audits.leakage import coin_flip_aurocs, conflicting_copies, leakage_verdict, split_gap
from probeworks.data.grouping import crossings, find_links
from probeworks.data.split import TEST, TRAIN
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import estimate_rows, mean_of
from probeworks.workflow.context import Context


def run(context: Context) -> None:
    inputs, study = Probed(context), context.study
    main, near = inputs.corpus.part(), inputs.data["near_copies_linked"]
    links = find_links(main.rows, near=near)
    crossed = crossings(main.rows, links)
    # Groups are found anew, so that the audit does not rest on the grouping that it audits.
    families = dict(zip(map(id, main.rows), links.components(), strict=True))
    per_vector = inputs.probe.pooling.startswith("score_")
    sample = inputs.parts.sample(tokens=per_vector)
    # Not the sweep's folds: the site was chosen for doing well on those, which would hide part of the gap.
    readings = split_gap(
        inputs.features(sample), sample.truth, sample.groups, inputs.probe.c, study.split.folds, study.seed + 1
    )
    rows = main.part(TRAIN, TEST).whole_groups(
        study.probe.sweep_vectors, study.seed, tokens=main.per_token or per_vector
    )
    groups, held_out = (
        np.array(values)[rows.owners]
        for values in zip(*((families[id(r)], r.part == TEST) for r in rows.rows), strict=True)
    )
    flips = coin_flip_aurocs(inputs.features(rows), groups, held_out, study.audits.coin_flips, study.seed)
    readings |= {"coin_flips": mean_of(flips)} if len(flips) > 1 else {}
    counts = {f"crossing_{kind}": count for kind, count in crossed.items()} | {
        "conflicting_copies": conflicting_copies(main.rows)
    }
    context.table("leakage", [*estimate_rows(readings), *({"metric": name, "value": n} for name, n in counts.items())])
    context.verdicts(leakage_verdict(crossed, flips))
