"""What reruns after each kind of change, and what a rerun may not do again."""

import json
import os
import shutil
from pathlib import Path

import pytest
import tiny
from harness import planned

from probeworks.common import code
from probeworks.config.schema import Study
from probeworks.config.slices import only, take
from probeworks.workflow.places import PACKAGE, WORKFLOW

REPORT = "tables figures documents gallery"
ARMS = f"arm heads outcome score_forecasts monitor_arms {REPORT}"
MONITOR = f"monitor stress text_attack monitor_arms ship {REPORT}"
AFTER_PROBE = f"predict prefixes controls leakage obfuscation causal stream forecast base {ARMS} {MONITOR}"
AFTER_CACHE = f"readability probe {AFTER_PROBE}"
EVERYTHING = f"data traffic fetch tokenise cache {AFTER_CACHE}"
ROOT = Path("results/tiny")


def edit_code(monkeypatch, module, edit=lambda source: source + b"\nEDITED = True\n"):
    edited = PACKAGE / f"{module}.py"
    monkeypatch.setattr(code, "read_source", lambda path: (edit if path == edited else bytes)(path.read_bytes()))


def replace_by_older_data(_):
    tiny.reviews(seed=1).to_csv("reviews.csv", index=False)
    os.utime("reviews.csv", (0, 0))


def add_section(_):
    (ROOT / "custom" / "sections").mkdir(parents=True)
    (ROOT / "custom" / "sections" / "more.md").write_text("# More")


def new_docstring(source):
    return source.replace(b'"""', b'"""Reworded. ', 1) + b"\n# A comment.\n"


CHANGES = {
    "nothing but where the files lie": ({}, ""),
    "the data touched": (lambda _: os.utime("reviews.csv"), ""),
    "a text": (lambda _: tiny.reviews(seed=1).to_csv("reviews.csv", index=False), EVERYTHING),
    "the data replaced by an older file": (replace_by_older_data, EVERYTHING),
    "the weights": (lambda _: tiny.save(tiny.network(seed=1), "tiny-gpt2"), EVERYTHING.removeprefix("data traffic")),
    "data.unlabelled": ({"data": {"unlabelled": "skip"}}, EVERYTHING),
    "the pooling": ({"probe": {"pooling": ["score_max"]}}, EVERYTHING),
    "the behaviour": ({"behaviour": {"prompt": " and was"}}, EVERYTHING),
    "the number of shards": ({"cache": {"shards": 3}}, f"cache {AFTER_CACHE}"),
    "C": ({"probe": {"c": [0.5]}}, AFTER_CACHE),
    "the attack": ({"audits": {"obfuscation": {"steps": 3}}}, f"obfuscation {REPORT}"),
    "training": ({"arms": {"steps": 2}}, f"forecast base {ARMS}"),
    "the stresses": ({"monitor": {"stresses": ["case"]}}, MONITOR),
    "the traffic": ({"monitor": {"traffic": "reviews.csv"}}, f"traffic {MONITOR}"),
    "the heads' rows": ({"heads": {"rows": 8}}, f"heads score_forecasts {REPORT}"),
    "a stage turned off": ({"stages": ["monitor", "arms", "heads"]}, REPORT),
    "a section added": (add_section, "documents gallery"),
    "the attack's code": (lambda patch: edit_code(patch, "audits/attack"), f"obfuscation {REPORT}"),
    "the report's code": (lambda patch: edit_code(patch, "report/prose"), "ship figures documents gallery"),
    "a docstring of the forward pass": (lambda patch: edit_code(patch, "model/forward", new_docstring), ""),
    "the cache deleted": (lambda _: shutil.rmtree(ROOT / "cache"), ""),
    "a probe deleted": (lambda _: shutil.rmtree(ROOT / "probes"), f"probe {AFTER_PROBE}"),
    "an adapter deleted": (lambda _: shutil.rmtree(ROOT / "adapters" / "tiny-gpt2" / "task-seed0"), ARMS),
    "a table deleted": (lambda _: (ROOT / "tables" / "metrics.csv").unlink(), REPORT),
    "Snakemake's records lost": (lambda _: shutil.rmtree(".snakemake"), EVERYTHING),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_reruns_what_depends_on_it_and_nothing_else(copied, monkeypatch, name):
    change, expected = CHANGES[name]
    if callable(change):
        change(monkeypatch)
    path = tiny.write_study(copied(**({} if callable(change) else change)))
    assert planned("--configfile", path) == set(expected.split())


def test_a_job_can_read_no_setting_that_is_not_in_its_params(whole):
    sliced = only(Study, take(whole.study, ["probe.c", "models.name", "data"]))
    assert (sliced.probe.c, sliced.models[0].name, sliced.data) == ([0.01, 1.0], "./tiny-gpt2", whole.study.data)
    for read in (lambda: sliced.probe.pooling, lambda: sliced.seed, lambda: sliced.models[0].dtype):
        with pytest.raises(AttributeError):
            read()
    for script in (WORKFLOW / "scripts").glob("*.py"):
        assert script.read_text().count("snakemake") == 1, script  # it is only handed on


def test_forceall_runs_every_job_but_extracts_and_trains_nothing(copied, whole, monkeypatch):
    before = tiny.modified(ROOT / "cache")
    monkeypatch.setattr("probeworks.cache.activations.activations", None)
    monkeypatch.setattr("probeworks.arms.training.take_step", None)
    done = tiny.Finished(copied(), "--forceall")
    published = ("figures", "documents", "gallery", "ship/tiny-gpt2")
    assert sorted(done.ran) == sorted(job for job in whole.ran if job not in published)
    assert tiny.table_bytes(ROOT) == tiny.table_bytes(whole.root)
    assert tiny.modified(ROOT / "cache") == before


def test_a_new_evasion_weight_leaves_the_task_arm_alone(copied):
    def trained(*runs):
        before = tiny.modified(ROOT / "cache")
        targets = [ROOT / "adapters" / "tiny-gpt2" / run for run in runs]
        ran, errors = tiny.snakemake(*targets, "--configfile", tiny.write_study(copied(arms={"weight": 1})))
        assert ({f"arm/tiny-gpt2/{run}" for run in runs} <= set(ran), errors) == (True, [])
        return len(tiny.modified(ROOT / "cache").items() - before.items())

    assert (trained("task-seed0"), trained("evade-seed0", "control-seed0")) == (0, 2)


def test_a_rerun_removes_all_that_we_wrote_and_is_gone_from_the_study_and_nothing_of_the_users(copied):
    own = [ROOT / name for name in ("tables/mine.csv", "figures/mine.svg", "probes/tiny-gpt2/notes.txt")]
    own += [ROOT / "probes" / "best" / "probe.json", ROOT / "adapters" / "tiny-gpt2" / "kept" / "adapter_config.json"]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("run\nan old one\n")
    (ROOT / "tables" / "latin.csv").write_bytes(b"caf\xe9\n1\n")
    models = [{"name": "./tiny-gpt2", "alias": "renamed"}]
    done = tiny.Finished(copied(models=models, stages=[], forecasts=[], probe=tiny.ONE_SITE), report=True)
    assert all(path.read_text() == "run\nan old one\n" for path in own)
    files = [path.relative_to(ROOT) for path in tiny.modified(ROOT) if path not in own]
    assert [path for path in files if "tiny-gpt2" in path.parts] == []
    assert {path.stem for path in files if path.parts[0] == "figures"} == {"layers", "curves", "leakage"}
    tables = json.loads((done.root / "manifest.json").read_text())["tables"]
    assert {path.stem for path in files if path.parts[0] == "tables"} == {*tables, "latin"}
    assert "arms" not in tables
    assert not (ROOT / "report" / "figures" / "mine.svg").exists()


def test_a_seed_that_is_dropped_loses_its_adapters(copied):
    done = tiny.Finished(copied(arms={"seeds": 1, "weight_sweep": []}, stages=["arms"]))
    assert {path.name for path in ROOT.glob("adapters/*/*")} == set(done.study.runs)
    assert len(done.study.runs) == 3


def test_the_manifest_states_the_versions_that_computed_each_table(copied, monkeypatch):
    installed = code.library_version
    monkeypatch.setattr(
        "probeworks.workflow.job.library_version", lambda name: "99" if name == "scipy" else installed(name)
    )
    assert tiny.Finished(copied(), "--forcerun", "leakage").ran == ["leakage/tiny-gpt2", "tables"]
    manifest = json.loads((ROOT / "manifest.json").read_text())
    versions = {table: used["scipy"] for table, used in manifest["table_versions"].items()}
    assert (versions["leakage"], versions["metrics"]) == ("99", installed("scipy"))
    assert manifest["versions"]["scipy"] == versions["verdicts"] == f"{installed('scipy')} / 99"


def test_a_hub_model_keeps_the_commit_that_it_had_on_the_first_run(study, model_folder, monkeypatch):
    snapshots = {commit: shutil.copytree(model_folder, commit) for commit in ("first", "second")}
    latest = ["first"]
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda _, revision, **__: snapshots[revision or latest[0]])
    path = tiny.write_study(study(models=["lab/model"]))
    for latest[0] in snapshots:
        assert tiny.snakemake("--until", "fetch", "--forceall", "--configfile", path) == (["data", "fetch/model"], [])
        assert json.loads((ROOT / "work/models/model/fetch.json").read_text())["facts"]["revision"] == "first"
