"""Each measurement on a model, texts and labels, with no study file. `**settings` are those of docs/config.md."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from probeworks.arms import arm as training
from probeworks.arms.comparison import readings_of
from probeworks.arms.penalties import PENALTIES, Penalty
from probeworks.arms.rows import ArmRows
from probeworks.audits.audit import Audit
from probeworks.audits.causal import Causal
from probeworks.audits.interventions import Interventions
from probeworks.audits.leakage import Leakage
from probeworks.audits.obfuscation import Obfuscation
from probeworks.cache.activations import Activations
from probeworks.common.errors import StudyError, listing
from probeworks.config.data import Data
from probeworks.config.generation import Generate, Sampling
from probeworks.config.loading import parse, parse_study
from probeworks.config.schema import Arms, Heads, ProbeSettings, Run, portable
from probeworks.data.dataset import load_dataset
from probeworks.data.parts import Parts
from probeworks.data.target import OneAgainstRest
from probeworks.generation.answering import Answerer
from probeworks.generation.grading import Grader, grade_all
from probeworks.generation.prompts import as_prompts
from probeworks.heads import steering, survey
from probeworks.model.examples import corpus_for
from probeworks.model.loading import load_model
from probeworks.model.sites import pools_scores
from probeworks.model.tokenise import rows_from
from probeworks.probing import sweep as sweeping
from probeworks.probing import testing
from probeworks.probing.evaluation import readable_verdict
from probeworks.probing.experiment import Experiment
from probeworks.probing.families.listing import family_name, learner_for
from probeworks.probing.fitting import fit_probe
from probeworks.probing.prefixes import prefixes
from probeworks.probing.probe import Probe
from probeworks.probing.prompt import against_prompt
from probeworks.results.checks import all_checks, qualify
from probeworks.results.result import Result
from probeworks.stats.intervals import estimate_rows

_INPUT = "The input"


def _column(name: str, values: Any, length: int | None = None) -> list[Any]:
    if isinstance(values, str | Mapping) or hasattr(values, "columns"):
        raise StudyError(f"{name} must be a list or a Series, with an entry for each row.")
    listed = [each.tolist() if hasattr(each, "tolist") else each for each in values]
    if length not in (None, len(listed)):
        raise StudyError(f"There are {length} texts, but {len(listed)} {name}.")
    return listed


def _label_columns(labels: Any, length: int) -> dict[str, list[Any]]:
    """Of a DataFrame or an array [row, column]. Empty for anything else."""
    if not hasattr(labels, "columns") and getattr(labels, "ndim", 1) != 2:
        return {}
    return {str(name): _column("labels", own, length) for name, own in pd.DataFrame(labels).items()}


def _taking(settings: Mapping[str, Any], *names: str) -> Mapping[str, Any]:
    """A setting is honoured or refused, never ignored."""
    if unknown := settings.keys() - set(names):
        raise StudyError(f"{listing(sorted(unknown))} would have no effect here. This takes {listing(names, 20)}.")
    return settings


def generate(
    model: Any,
    prompts: Any,
    columns: Mapping[str, Any] | pd.DataFrame | None = None,
    *,
    seed: int = 0,
    chat_arguments: Mapping[str, Any] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Answer texts or chats as a study would: a line for each sample, with the columns of generations/<model>.jsonl.

    Takes the settings of `generate`. `columns` holds a value for each prompt, for the grader. Without a `grade`, each
    `label` is missing. Give `messages` and `label` to `prepare`, with `row` as the groups.
    """
    sampling = parse(Generate if "grade" in settings else Sampling, settings)
    arguments = parse(Data, {"chat_arguments": chat_arguments or {}}).chat_arguments
    rows = rows_from(prompts)
    listed = {
        str(name): _column(str(name), own, len(rows)) for name, own in (columns.items() if columns is not None else ())
    }
    asked = as_prompts(rows, [{name: own[index] for name, own in listed.items()} for index in range(len(rows))])
    grader = Grader.of(sampling) if isinstance(sampling, Generate) else None
    if grader:
        grader.check(asked)
    answers = Answerer(lambda: load_model(model), sampling, seed, arguments)(asked)
    return pd.DataFrame(grade_all(grader, asked, answers)[0])


def prepare(
    model: Any,
    texts: Any,
    labels: Any,
    *,
    groups: Any = None,
    slices: Mapping[str, Any] | pd.DataFrame | None = None,
    behaviour: Mapping[str, Any] | None = None,
    split: Mapping[str, Any] | None = None,
    seed: int = 0,
    **data: Any,
) -> Experiment:
    """Check, group, split and tokenise labelled texts as a study would, for a model or its name.

    `texts` [row] are strings, chats or lists of token ids, and `labels` [row] their classes or lists of tags. With
    `target="number"` they are numbers, or a DataFrame or array with several columns. `slices` holds named columns. Rows
    with the same entry in `groups` stay on one side of the split, as do rows that share text. `behaviour`, `split`
    and `**data`, such as `positive` and `read`, are as in a study file. Activations go to a temporary folder.
    """
    model = load_model(model)
    columns = {"text": _column("texts", texts)}
    labelled = _label_columns(labels, len(columns["text"])) if data.get("target") == "number" else {}
    labelled = labelled or {"label": _column("labels", labels, len(columns["text"]))}
    sliced = {
        str(name): _column(str(name), own, len(columns["text"]))
        for name, own in dict(() if slices is None else slices).items()
    }
    if taken := {"text", "group"} & {*labelled, *sliced} | labelled.keys() & sliced.keys():
        raise StudyError(f"A column of labels or slices is called {listing(taken)}, which is taken. Rename it.")
    columns |= labelled | sliced
    if groups is not None:
        columns["group"] = _column("groups", groups, len(columns["text"]))
    if data.get("positive") is not None:
        data["positive"] = str(data["positive"])
    data |= {
        "path": _INPUT,
        "label": list(labelled),
        "slices": list(sliced),
        "group": None if groups is None else "group",
    }
    settings = {"data": data, "behaviour": behaviour, "split": split or {}, "seed": seed}
    study = parse_study({"name": "experiment", "models": ["model"], **settings})
    dataset = load_dataset(study, Path(), {_INPUT: pd.DataFrame(columns, dtype=object)}, model)
    corpus, facts = corpus_for(model, study.models[0], study, dataset.rows, dataset.facts)
    activations = Activations(Path(tempfile.mkdtemp(prefix="probeworks-")), lambda: model)
    weakref.finalize(activations, shutil.rmtree, activations.folder, ignore_errors=True)
    about = {"name": portable(model.network.name_or_path) or "a model in memory", **facts, **model.describe()}
    return Experiment(corpus, Parts.of(corpus, study.split.folds, seed=seed), activations, about)


def require_unchanged(experiment: Experiment, probe: Probe | None = None) -> None:
    if experiment.model.identity != experiment.about["identity"]:
        raise StudyError(
            "The model's weights have changed since `prepare`, and its activations with them. Call it again."
        )
    if probe:
        probe.form.require_same(experiment.model)


def standing(result: Result, experiment: Experiment, probe: Probe, audit: Audit | None = None) -> Result:
    """As in a study, a verdict is withdrawn unless the probe is shown to read the concept."""
    test = experiment.parts.test.as_two_classes() if isinstance(probe.target, OneAgainstRest) else experiment.parts.test
    score = test.target.resampled(test.labels, experiment.features(test, probe).predict(probe), test.jackknife)
    own = {verdict.check for verdict in result.verdicts}
    verdicts = qualify(
        [readable_verdict(score.estimate(), test.target), *result.verdicts], all_checks(audit.checks if audit else ())
    )
    result.verdicts = [verdict for verdict in verdicts if verdict.check in own]
    return result


def _probe_settings(experiment: Experiment, settings: Mapping[str, Any]) -> ProbeSettings:
    parsed = parse(ProbeSettings, settings if experiment.corpus.target.flagging else {"families": "ridge", **settings})
    if not experiment.corpus.target.flagging and any(map(pools_scores, parsed.pooling)):
        raise StudyError("Numbers are pooled by last, mean or max, and need a linear family.")
    return parsed


def _sweep(experiment: Experiment, settings: ProbeSettings) -> Result:
    require_unchanged(experiment)
    if "none" in settings.pooling and not experiment.corpus.per_token:
        raise StudyError("pooling is none, but each text has one label. Prepare with level='token'.")
    sites = list(dict.fromkeys(experiment.model.sites(settings.layers, settings.sites)))
    return sweeping.sweep(experiment, sites, settings, device=str(experiment.model.device))


def sweep(experiment: Experiment, **settings: Any) -> Result:
    """How readable each site is, cross-validated inside `train`: the tables `readability`, `families` and `positions`.

    Takes `layers`, `sites`, `pooling`, `families`, `c` and `position_rows`. Its facts hold what `fit` would choose.
    """
    _taking(settings, "layers", "sites", "pooling", "families", "c", "position_rows")
    return _sweep(experiment, _probe_settings(experiment, settings))


def fit(experiment: Experiment, **settings: Any) -> Probe:
    """The probe that the sweep chooses, fitted on `train`, with its thresholds from `calibration`.

    Takes `layers`, `sites`, `pooling`, `families`, `c` and `strict_fpr`.
    """
    _taking(settings, "layers", "sites", "pooling", "families", "c", "strict_fpr")
    parsed = _probe_settings(experiment, {**settings, "position_rows": 0})
    choice = _sweep(experiment, parsed).facts
    family = next(family for family in parsed.families if family_name(family) == choice["family"])
    return fit_probe(experiment, learner_for(family), choice, parsed.strict_fpr)


def evaluate(experiment: Experiment, probe: Probe, **settings: Any) -> Result:
    """Score `test` beside the baselines that need no other model, and audit the split: the tables `metrics`,
    `predictions` and `leakage`, and the verdicts `readable`, `beats_text` and `leakage`. For traces, also the table
    `prefixes` and the verdict `beats_prompt`.

    Takes `baselines`, `prefixes`, `c` and `strict_fpr`.
    """
    require_unchanged(experiment, probe)
    _taking(settings, "baselines", "prefixes", "c", "strict_fpr")
    if {"logprob", "random_weights"} & set(settings.get("baselines", ())):
        raise StudyError("The baselines logprob and random_weights run only in a study.")
    parsed = parse(ProbeSettings, {"strict_fpr": probe.strict_fpr or 0.01, **settings})
    result = testing.evaluate(experiment, probe, parsed) | Leakage().measure(experiment, probe)
    result |= against_prompt(experiment, probe, parsed) | prefixes(experiment, probe, parsed)
    result.verdicts = qualify(result.verdicts, all_checks())
    return result


def audit(experiment: Experiment, probe: Probe, audit: Audit) -> Result:
    """The tables and verdicts of any audit, such as one of your own."""
    require_unchanged(experiment, probe)
    return standing(audit.run(experiment, probe), experiment, probe, audit)


def steer(experiment: Experiment, probe: Probe, **settings: Any) -> Result:
    """Push along the probe's direction: the tables `steering` and `steering_effects`, and the verdict `causal`.

    Takes the settings of `audits.causal`.
    """
    require_unchanged(experiment, probe)
    return standing(Interventions(experiment, probe, parse(Causal, settings)).steer(), experiment, probe)


def erase(experiment: Experiment, probe: Probe, **settings: Any) -> Result:
    """Remove the concept at the probe's site: the table `erasure`, and the verdict `reliance`.

    Takes the settings of `audits.causal`.
    """
    require_unchanged(experiment, probe)
    return standing(Interventions(experiment, probe, parse(Causal, settings)).erase(), experiment, probe)


def attack(experiment: Experiment, probe: Probe, **settings: Any) -> Result:
    """Attack the input embeddings of flagged rows: the table and the verdict `obfuscation`.

    Takes the settings of `audits.obfuscation`.
    """
    return audit(experiment, probe, parse(Obfuscation, settings))


def train_arm(
    experiment: Experiment,
    probe: Probe,
    arm: str | Penalty = "evade",
    *,
    seed: int = 0,
    save_to: str | Path | None = None,
    **settings: Any,
) -> Result:
    """Train LoRA on the task and one penalty: the tables `arms` and `arm_curves`, for this arm and the base model.

    `arm` is `task`, `evade`, `control` or a `Penalty`. Takes the settings of `arms` that concern one run. The model is
    left as it was, and `save_to` keeps the adapter. There is no verdict, which needs all three arms.
    """
    require_unchanged(experiment, probe)
    parsed = parse(Arms, _taking(settings, "weight", *training.TRAINING_SETTINGS))
    if isinstance(arm, str) and arm not in PENALTIES:
        raise StudyError(f"The arm is {arm!r}; it must be one of {listing(PENALTIES)}, or a Penalty.")
    if not probe.site.blocks_below:
        raise StudyError(f"No block lies below the probe ({probe.site}), so no adapter can move it.")
    name, penalty = (arm, PENALTIES[arm]()) if isinstance(arm, str) else (type(arm).__name__, arm)
    rows, grid = ArmRows(experiment, probe, parsed), ProbeSettings().c
    run = Run(name, seed, 0.0 if name == "task" else parsed.weight)
    base = training.read_base(rows, grid)
    with tempfile.TemporaryDirectory() as checkpoints:  # a penalty in memory has no digest to resume by
        trained = training.train_arm(rows, run, penalty, grid, Path(checkpoints), Path(save_to) if save_to else None)
    table = estimate_rows(readings_of(base, experiment.parts, probe), arm="base", seed=seed)
    table += estimate_rows(readings_of(trained, experiment.parts, probe), arm=name, seed=seed)
    return Result({"arms": table}) | base | trained


def measure_heads(experiment: Experiment, probe: Probe, **settings: Any) -> Result:
    """Where each head attends and what it adds to the score: the tables `heads`, `score_parts`, `head_interventions`.

    Takes the settings of `heads`.
    """
    require_unchanged(experiment, probe)
    return survey.measure_heads(experiment, probe, parse(Heads, _taking(settings, "rows", "top", "random_sets")))


def steer_heads(experiment: Experiment, probe: Probe, swept: Result, **settings: Any) -> Result:
    """Push along the heads that read best in `swept`, a sweep of `sites="head"`: the table and verdict `head_steering`.

    Takes `rows`, `top` and `strength`.
    """
    require_unchanged(experiment, probe)
    if "head_probes" not in swept.tables:
        raise StudyError('That sweep has no probes of single heads. Sweep with sites="head".')
    parsed = parse(Heads, _taking(settings, "rows", "top", "strength"))
    return standing(steering.steer_heads(experiment, swept.tables["head_probes"], parsed), experiment, probe)
