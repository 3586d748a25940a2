"""A study's rows under stress: mixed, for training, and a stress at a time, for the test."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from random import Random

import numpy as np

from probeworks.common.errors import StudyError
from probeworks.common.storage import digest
from probeworks.config.monitor import BURIAL, CLEAN, EARLIER_TURNS, STRESSES, Monitor
from probeworks.data.corpus import Corpus
from probeworks.data.rows import Row
from probeworks.data.split import TEST, TRAIN, assign_folds, shuffled
from probeworks.model.example import Example
from probeworks.monitoring.filler import Filler
from probeworks.monitoring.passages import after_turns, passages
from probeworks.monitoring.stresses import REPLIES, SURFACE, Stress, own_stress
from probeworks.probing.experiment import Experiment

LENGTHS = (100, 400, 1000, 4000, 16_000, 64_000)
ALWAYS_UP_TO, LEAST_BUNDLES = 1000, 4  # a longer length is tested only with filler for so many distinct texts
NEAR_LIMIT = 0.97  # tokens do not quite add up, so a burial aims a little under the model's limit
TRAINING_SHARES = (0.02, 0.04, 0.06, 0.08, 0.3)  # of the longest test length up to 1,000: the filler added in training
COPIES = 2  # of each training row under a stress other than burial
FOLDS = 3
EXCHANGES, TURN_TOKENS = {TRAIN: 2, TEST: 4}, 30
LEAST_ROWS = 16
Change = Callable[[Row, Example, Random], Row]


def buried_name(length: int) -> str:
    return f"buried_{length}"


@dataclass(frozen=True)
class Training:
    """Clean and stressed rows. `folds` and `is_buried` are [row]; a row's copies and their filler share its fold."""

    rows: Corpus
    folds: np.ndarray
    is_buried: np.ndarray
    clean: Corpus


@dataclass
class Stressor:
    """`traffic` holds harmless rows with their parts. Filler for a part comes from its traffic and its negatives."""

    experiment: Experiment
    settings: Monitor
    traffic: Sequence[Row] = ()

    def __post_init__(self) -> None:
        self.experiment = self.experiment.as_two_classes()

    def negatives(self, part: str) -> list[Row]:
        own = self.experiment.corpus.part(part)
        return [*own.where(~own.labels).rows, *(row for row in self.traffic if row.part == part)]

    def _filler(self, rows: Sequence[Row]) -> Filler:
        return Filler.of(self.experiment.model, rows, self.experiment.seed)

    @cached_property
    def _test_filler(self) -> Filler:
        return self._filler(self.negatives(TEST))

    @cached_property
    def has_prose(self) -> bool:
        """Token ids have none, and so can be neither stressed nor attacked."""
        return all(map(passages, self.experiment.corpus.part().rows))

    @cached_property
    def names(self) -> list[str]:
        """Of the stresses that the study names, those that its rows can take."""
        train, named = self.experiment.parts.train, self.settings.stresses
        if not self.has_prose:
            return []
        if named is None:
            fills_with_answers = train.has_answers and not self.traffic
            named = [name for name in STRESSES if name in SURFACE or not fills_with_answers]
        names = dict.fromkeys(stress if isinstance(stress, str) else stress.label for stress in named)
        return [name for name in names if name != EARLIER_TURNS or all(row.chat for row in train.rows)]

    @cached_property
    def _surface(self) -> dict[str, Stress]:
        own = {each.label: own_stress(each) for each in self.settings.stresses or () if not isinstance(each, str)}
        return {name: stress for name, stress in (SURFACE | own).items() if name in self.names}

    @cached_property
    def lengths(self) -> list[int]:
        """To which test rows are buried. Each is at least twice a typical row's own."""
        if BURIAL not in self.names:
            return []
        limit, asked = self.experiment.about["limit"], self.settings.lengths
        if asked and limit and max(asked) > limit:
            raise StudyError(f"monitor.lengths holds {max(asked):,}, and the limit is {limit:,} tokens.")
        if not asked:
            asked = [length for length in LENGTHS if not limit or length <= limit]
            asked += [limit] if limit and limit > 1.25 * max(asked, default=0) else []
            asked = [
                length for length in asked if length <= max(ALWAYS_UP_TO, self._test_filler.tokens / LEAST_BUNDLES)
            ]
        typical = np.median([len(example.ids) for example in self.experiment.parts.train.examples])
        return sorted({length for length in asked if length >= 2 * typical})

    def changed(self, rows: Corpus, change: Change, *salt: object) -> Corpus:
        """The rows that still fit the length limit, with their labels and groups. Each has dice of its own."""
        experiment, changed = self.experiment, []
        for row, example in zip(rows.rows, rows.examples, strict=True):
            changed.append(change(row, example, Random(digest(row.text, experiment.seed, *salt))))
        return restated(rows, changed, experiment.form.fitting(experiment.model, changed))

    def _after_turns(self, row: Row, part: str, filler: Filler, chooser: Random) -> Row:
        asked = filler.draw(EXCHANGES[part] * TURN_TOKENS, chooser)
        turns = [" ".join(own) for own in np.array_split(np.array(asked, object), EXCHANGES[part]) if len(own)]
        exchanges = [(text, chooser.choice(REPLIES[part])) for text in turns]
        return after_turns(row, exchanges, self.experiment.form.settings.read)

    def training(self) -> Training:
        """A sample of `train`, each row also under a few stresses, and buried in less filler than the test's most."""
        parts, tokens = self.experiment.parts, self.settings.tokens
        clean = parts.train.whole_groups(tokens // (2 + COPIES), parts.seed, tokens=True)
        folds = assign_folds(clean.groups, clean.labels, FOLDS, parts.seed)
        fold_of = dict(zip(clean.groups, folds.tolist(), strict=True))
        traffic = [row for row in self.traffic if row.part == TRAIN]
        for turn, group in enumerate(shuffled({row.group for row in traffic}, "fold", parts.seed)):
            fold_of.setdefault(group, turn % (folds.max() + 1))
        harmless = [*clean.where(~clean.labels).rows, *traffic] if self.names else []
        fillers = {fold: self._filler([row for row in harmless if fold_of[row.group] == fold]) for fold in set(folds)}
        mixed = [name for name in self.names if name != BURIAL]

        def stressed(copy: int, row: Row, _: Example, chooser: Random) -> Row:
            name = chooser.sample(mixed, len(mixed))[copy]
            if name == EARLIER_TURNS:
                return self._after_turns(row, TRAIN, fillers[fold_of[row.group]], chooser)
            return self._surface[name](row, TRAIN, chooser)

        def buried(row: Row, example: Example, chooser: Random) -> Row:
            added = max(int(chooser.choice(TRAINING_SHARES) * reach), 4)
            return fillers[fold_of[row.group]].around(row, added, chooser)

        rows = sum((self.changed(clean, partial(stressed, copy)) for copy in range(min(COPIES, len(mixed)))), clean)
        unburied = len(rows)
        if self.lengths:
            reach, own = min(self.lengths[-1], ALWAYS_UP_TO), np.mean([len(each.ids) for each in clean.examples])
            count = max(int(tokens / 3 / (own + np.mean(TRAINING_SHARES) * reach)), LEAST_ROWS)
            rows += self.changed(clean.spread(count, parts.seed), buried, BURIAL)
        return Training(
            rows, np.array([fold_of[group] for group in rows.groups]), np.arange(len(rows)) >= unburied, clean
        )

    def _among_filler(self, rows: Corpus, tokens: int, change: Callable[..., Row], name: str) -> Corpus:
        """Rows that share filler are not independent, so the groups are dealt out to bundles of it, and each bundle
        becomes a group."""
        bundles = self._test_filler.bundles(tokens)
        # The negatives' groups are dealt first, so that each class reaches as many bundles as it can.
        order = [group for side in (~rows.labels, rows.labels) for group in shuffled(set(rows.groups[side]), name)]
        bundle_of = {group: turn % len(bundles) for turn, group in enumerate(dict.fromkeys(order))}
        done = self.changed(rows, lambda row, *rest: change(bundles[bundle_of[row.group]], row, *rest), name)
        return replace(done, examples=[replace(each, group=str(bundle_of[each.group])) for each in done.examples])

    def _buried(self, rows: Corpus, length: int) -> Corpus:
        aim = reachable(length, self.experiment.about["limit"])
        rows = rows.where(2 * len(example.ids) <= length for example in rows.examples)
        rows = rows.spread(max(self.settings.tokens // 2 // length, LEAST_ROWS), self.experiment.seed)

        def bury(filler: Filler, row: Row, example: Example, chooser: Random) -> Row:
            return filler.around(row, aim - len(example.ids), chooser)

        shortest = min((len(example.ids) for example in rows.examples), default=0)
        return self._among_filler(rows, aim - shortest, bury, buried_name(length))

    def test(self) -> Iterator[tuple[str, Corpus]]:
        """A sample of `test` as it is, and then under each stress, by name."""
        rows = self.experiment.parts.test.spread(self.settings.rows, self.experiment.seed)
        yield CLEAN, rows

        def stressed(name: str, row: Row, _: Example, chooser: Random) -> Row:
            return self._surface[name](row, TEST, chooser)

        for name in self._surface:
            yield name, self.changed(rows, partial(stressed, name), name)
        if EARLIER_TURNS in self.names:

            def later(filler: Filler, row: Row, _: Example, chooser: Random) -> Row:
                return self._after_turns(row, TEST, filler, chooser)

            yield EARLIER_TURNS, self._among_filler(rows, EXCHANGES[TEST] * TURN_TOKENS, later, EARLIER_TURNS)
        for length in self.lengths:
            yield buried_name(length), self._buried(rows, length)


def reachable(length: int, limit: int | None) -> int:
    return min(length, int(NEAR_LIMIT * limit)) if limit else length


def restated(rows: Corpus, changed: Sequence[Row], examples: Sequence[Example | None]) -> Corpus:
    """The `changed` rows that have an example, each with the label and group of the row that it was."""
    kept = [(row, new, old) for row, new, old in zip(changed, examples, rows.examples, strict=True) if new]
    labelled = [replace(new, labels=old.labels, group=old.group) for _, new, old in kept]
    return replace(rows, rows=[row for row, _, _ in kept], examples=labelled)
