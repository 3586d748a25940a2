"""Whole studies through `probeworks run`: against the plain script, and as the rows grow."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from extraction import product_rate
from inputs import made_up
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probeworks
from probeworks.common.storage import files_under
from probeworks.config.loading import load_study, read_settings
from probeworks.results.result import Result
from probeworks.results.tables import read_table
from probeworks.workflow.machine import usable_cores
from probeworks.workflow.places import WORKFLOW, results_folder

BEHAVIOUR = {"prompt": " Overall, it was", "answers": {"1": " great", "0": " bad"}}  # only its length matters
MONITOR_RULES = ("monitor", "stress", "text_attack", "monitor_arms")
SECONDS_BETWEEN_TOTALS = 5  # sharing out a process's pages takes long enough to slow what is timed
SIZES = {"small": 1, "large": 6}
SHALLOW = {"layers": [1], "baselines": ["tfidf", "length"]}  # or the forward passes would hide what else grows
COMPARED = {
    "sweep": ["readability"],
    "arms": ["forecast", "arm"],  # the forecast job caches the arms' frozen blocks
    "heads": ["heads"],
    "attack": ["obfuscation"],
    "steering": ["causal"],
    "cache and baselines": ["cache", "predict", "controls"],
}


def watched(line, **variables):
    """Seconds, and the most memory that any one process held. `held.log` gets the most that they held together."""
    started, peak, together, looked = time.perf_counter(), 0, 0, 0
    with (
        Path("output.log").open("w") as log,
        psutil.Popen(line, stdout=log, stderr=log, env=os.environ | variables) as process,
    ):
        while process.poll() is None:
            try:
                peak = max([peak, *(child.memory_info().rss for child in process.children(recursive=True))])
                if time.perf_counter() > looked + SECONDS_BETWEEN_TOTALS:
                    looked, family = time.perf_counter(), (process, *process.children(recursive=True))
                    together = max(together, sum(each.memory_full_info().pss for each in family))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
    Path("held.log").write_text(str(together))
    assert process.returncode == 0, Path("output.log").read_text()[-2000:]
    return time.perf_counter() - started, peak


def run(settings, *, anew=True):
    root = results_folder(settings["name"])
    if anew:
        shutil.rmtree(root, ignore_errors=True)
    Path("study.json").write_text(json.dumps(settings))
    Path("flop.log").write_text("")
    counting = os.pathsep.join([str(Path(__file__).with_name("counting")), *filter(None, [os.getenv("PYTHONPATH")])])
    line = [Path(sys.executable).with_name("probeworks"), "run", "study.json"]
    return *watched(line, PYTHONPATH=counting, FLOP_LOG="flop.log"), root


def against_check(settings, seconds, root):
    """What `check` says of the last run, over what it took: time, memory and disk."""
    held, stored = int(Path("held.log").read_text()), sum(path.stat().st_size for path in files_under(root))
    said = re.search(r"about (\d+) min.*?([\d.]+) GB of memory, ([\d.]+) GB of disk", probeworks.check(settings))
    ratios = 60 * float(said[1]) / seconds, 1e9 * float(said[2]) / held, 1e9 * float(said[3]) / stored
    return {"check's time, memory and disk ÷ the run's": ", ".join(f"{ratio:.1f}" for ratio in ratios)}


def results(root, pattern):
    return [Result.load(path) for path in root.glob(f"work/models/*/{pattern}.json")]


def least_seconds():
    """What the last run's products with the model's weights would take at the machine's best rate."""
    return sum(map(int, Path("flop.log").read_text().split())) / product_rate()


def write_rows(rows):
    pd.DataFrame(rows, columns=["text", "label"]).astype({"label": int}).to_csv("rows.csv", index=False)
    return {"path": "rows.csv"}


def run_plain(settings, root):
    study, dataset = load_study(settings), json.loads((root / "work" / "dataset.json").read_text())
    rows = pd.DataFrame(dataset["rows"])
    [flagged], [chosen] = (
        dataset["facts"]["flagged"],
        read_table(root / "tables" / "probe.csv").to_dict("records"),
    )
    rows.assign(row=rows.number, positive=rows.label == flagged).to_csv("plain.csv", index=False)
    answers = [answer for _, answer in sorted(study.behaviour.answers.items(), key=lambda item: item[0] == flagged)]
    Path("plain.json").write_text(json.dumps({**study.model_dump(), "chosen": chosen, "answers": answers}))
    Path("plain").mkdir(exist_ok=True)
    seconds, _ = watched(
        [sys.executable, Path(__file__).with_name("plain_study.py"), "plain.csv", "plain.json", "plain"]
    )
    # Fitted again to the script's activations, since its own fit stops short of the optimum under a weak penalty.
    site, is_train = np.load("plain/site.npy").astype(float), (rows.part == "train").to_numpy()
    exact = LogisticRegression(alpha=1 / chosen["c"], class_weight="balanced", solver="newton-cholesky", tol=1e-8)
    fitted = make_pipeline(StandardScaler(), exact).fit(site[is_train], rows.label[is_train] == flagged)
    ours, theirs = (
        read_table(root / "tables" / "predictions.csv").score,
        fitted.decision_function(site[rows.part == "test"]),
    )
    assert np.abs(ours - theirs).max() < 0.01 * ours.std(), "the probes disagree"
    ours, theirs = read_table(root / "tables" / "arms.csv"), pd.read_csv("plain/arms.csv")
    assert abs(ours.query("arm == 'base' and metric == 'task_accuracy'").value.item() - theirs.task_accuracy[0]) < 1e-4
    return seconds, json.loads(Path("plain/seconds.json").read_text())


def core_seconds(root):
    """Our jobs share the cores, so stages are compared in these."""
    used = Counter()
    for rule in (rule for rules in COMPARED.values() for rule in rules):
        for result in results(root, rule) + results(root, f"{rule}/*"):
            used[rule] += result.provenance["seconds"] * result.provenance["threads"]
    return used


def against_plain(name, sentences, sizes):
    for size in sizes:
        scale = SIZES[size]
        settings = {
            "name": size,
            "models": [name],
            "data": write_rows(sentences[-160 * scale :]),
            "behaviour": BEHAVIOUR,
            "stages": ["audits", "arms", "heads"],  # the plain script has no monitor
            "audits": {"obfuscation": {"rows": 8, "steps": 3 * scale}, "causal": {"rows": 6 * scale}},
            "arms": {"seeds": 1, "steps": 4 * scale, "fluency_rows": 4 * scale},
            "heads": {"rows": 8 * scale},
        }
        seconds, _, root = run(settings)
        least, [probe] = least_seconds(), read_table(root / "tables" / "probe.csv").itertuples()
        checked = against_check(settings, seconds, root)
        (plain_seconds, plain), used = run_plain(settings, root), core_seconds(root)
        yield {
            "model": name,
            "study": f"{160 * scale} texts",
            "probe": f"{probe.layer}, {probe.pooling}",
            "seconds": f"{seconds:.0f}",
            "whole": f"{plain_seconds / seconds:.1f}×",
            "whole, at most": f"{plain_seconds / least:.1f}×",
            **{
                label: f"{sum(map(plain.get, stages)) * usable_cores() / sum(map(used.get, stages)):.1f}×"
                for label, stages in COMPARED.items()
            },
            **checked,
        }


def released_seconds(python):
    """Of the first release's default study. `python` has that release installed."""
    with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
        return watched([python.with_name("probeworks"), "run"], PYTHONPATH="")[0]


def shipped_study(file, released=None):
    settings = read_settings(WORKFLOW / "config" / file)
    seconds, _, root = run(settings)
    least, spent = least_seconds(), Counter()
    for path in (root / "work" / "models").rglob("*.json"):
        if provenance := json.loads(path.read_text()).get("provenance"):
            spent[path.stem in MONITOR_RULES] += provenance["seconds"] * provenance["threads"]
    yield {
        "study": file,
        "seconds": f"{seconds:.0f}",
        "products alone": f"{least:.0f}",
        "the monitor's core-seconds ÷ the rest's": f"{spent[True] / spent[False]:.2f}",
        **against_check(settings, seconds, root),
        **({"the first release's seconds": f"{released_seconds(released):.0f}"} if released else {}),
    }


def growth(name, sentences):
    def extracted(root):
        return sum(result.facts["extracted"]["sweep"] for result in results(root, "cache/*"))

    for level in ("auto", "token"):
        found = []
        for count in (10_000, 100_000):
            data = {**write_rows(made_up(sentences, count)), "level": level}
            settings = {"name": "growth", "models": [name], "data": data, "probe": SHALLOW, "stages": []}
            found.append(run(settings))
            if (level, count) == ("auto", 10_000):
                write_rows(made_up(sentences, 10_100))
                more = extracted(run(settings, anew=False)[2])
                write_rows([(text, 1 - label) for text, label in made_up(sentences, 10_100)])
                relabelled = extracted(run({**settings, "seed": 1, "probe": {**SHALLOW, "c": [0.03]}}, anew=False)[2])
        (small, _, _), (large, peak, root) = found
        facts = results(root, "tokenise")[0].facts
        allowed = 4 * facts["parameters"] + 2e9 + 4 * facts["vectors"] * facts["width"]
        yield {
            "model": name,
            "input": f"{facts['vectors']:,} {'labelled tokens' if level == 'token' else 'texts'}",
            "seconds": f"{large:.0f}",
            "time ÷ a tenth's": f"{large / small:.1f}",
            "peak memory ÷ limit": f"{peak / allowed:.2f} ({peak / 1e9:.1f} GB)",
            "extracted for 100 more rows; for new labels, split and C": f"{more}; {relabelled}"
            if level == "auto"
            else "",
        }
        shutil.rmtree(root)
