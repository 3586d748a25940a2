"""Audit the split, from the texts and from the activations."""

from probeworks.audits.leakage import Side, audit_leakage, conflicting_copies, same_family, split_gap
from probeworks.data.grouping import group_rows
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import estimate_rows
from probeworks.workflow.context import Context


def run(context: Context) -> None:
    inputs, study = Probed(context), context.study
    main, C, per_vector = inputs.corpus.part(), inputs.probe.c, inputs.probe.pooling.startswith("score_")
    sample = inputs.parts.sample(tokens=per_vector)
    # Not the sweep's folds: the site was chosen for doing well on those, which would hide part of the gap.
    gap = split_gap(inputs.features(sample), sample.labels, sample.groups, C, study.split.folds, study.seed + 1)

    # All of `train`, since a sample would lose the neighbours.
    train = inputs.parts.train
    test = inputs.parts.test.whole_groups(study.probe.sweep_vectors, study.seed, tokens=main.per_token or per_vector)
    # Every kind of link, whichever the split went by.
    families = dict(zip(map(id, main.rows), group_rows(main.rows).components.tolist(), strict=True))
    related = same_family(*([families[id(row)] for row in part.rows] for part in (train, test)))
    crossings = inputs.data["crossings"]
    audit = audit_leakage(
        Side(inputs.features(train), train.labels, train.owners, train.row_groups[train.owners]),
        Side(inputs.features(test), test.labels, test.owners, test.row_groups[test.owners]),
        related,
        crossings,
        C=C,
        flips=study.audits.coin_flips,
        seed=study.seed,
    )
    counts = {f"crossing_{kind}": count for kind, count in crossings.items()}
    counts["conflicting_copies"] = conflicting_copies(main.rows)
    table = estimate_rows(gap | audit.readings)
    context.table("leakage", [*table, *({"metric": name, "value": count} for name, count in counts.items())])
    context.verdicts(audit.verdict)
