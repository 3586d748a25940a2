"""What reruns after each kind of change, and what survives damage."""

import contextlib
import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

from probeworks.common.errors import StudyError
from probeworks.workflow import runner, sources

MODEL_JOBS = (
    "tokenise cache readability probe predict controls leakage obfuscation causal stream forecast arm heads outcome"
)
AFTER_PROBE = MODEL_JOBS.partition("readability ")[2]


def settings(**changes):
    return tiny.merge(tiny.settings("model", probe={"layers": [1, 2]}, arms={"seeds": 1}), changes)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("original")):
        tiny.save(tiny.network(), "model")
        tiny.reviews().to_csv("reviews.csv", index=False)
        tiny.Finished(settings())
    return folder


@pytest.fixture
def root(original):
    """A copy in another place, with new modification times."""
    shutil.copytree(original, ".", dirs_exist_ok=True, copy_function=shutil.copy)
    yield Path("results/tiny")
    sources.code_digest.cache_clear()


def stages(done):
    return {job.partition("/")[0] for job in done.ran}


def extracted(done):
    return sum(done.plan.facts(job)["extracted"] for job in done.ran if job.startswith("cache/"))


def edit_code(monkeypatch, module):
    source = sources._source
    monkeypatch.setattr(sources, "_source", lambda name: source(name) + "# edited" * (name == f"probeworks.{module}"))
    sources.code_digest.cache_clear()


CHANGES = {
    "nothing but where the files lie, and their times": ({}, ""),
    "the data saved another way": (lambda _: tiny.reviews().to_csv("reviews.csv", index=False, sep=";"), "data"),
    "a text": (
        lambda _: tiny.reviews().replace({tiny.reviews().text[0]: "a bold plot"}).to_csv("reviews.csv", index=False),
        f"data tables {MODEL_JOBS}",
    ),
    "the weights": (lambda _: tiny.save(tiny.network(seed=1), "model"), f"fetch tables {MODEL_JOBS}"),
    "the number of shards": ({"cache": {"shards": 3}}, "cache"),
    "C": ({"probe": {"c": [0.5]}}, f"readability tables {AFTER_PROBE}"),
    "the behaviour": (
        {"behaviour": {"prompt": " and was"}},
        "data tokenise obfuscation causal forecast arm heads outcome tables",
    ),
    "the attack": ({"audits": {"obfuscation": {"steps": 3}}}, "obfuscation tables"),
    "training": ({"arms": {"steps": 2}}, "forecast arm heads outcome tables"),
    "the heads' rows": ({"heads": {"rows": 8}}, "heads outcome tables"),
    "a stage turned off": ({"stages": ["arms", "heads"]}, "tables"),
    "the attack's code": (lambda patch: edit_code(patch, "audits.obfuscation"), "obfuscation"),
    "the report's code": (lambda patch: edit_code(patch, "report.prose"), ""),
    "the cache deleted": (lambda _: shutil.rmtree("results/tiny/cache"), ""),
    "a probe deleted": (lambda _: shutil.rmtree("results/tiny/probes"), "probe"),
    "a table edited": (lambda _: Path("results/tiny/tables/metrics.csv").write_text("x"), "tables"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_reruns_what_depends_on_it_and_nothing_else(root, monkeypatch, name):
    change, expected = CHANGES[name]
    if callable(change):
        change(monkeypatch)
    assert stages(tiny.Finished(settings(**({} if callable(change) else change)))) == set(expected.split())


def test_a_new_evasion_weight_leaves_the_task_arm_alone(root):
    trained = [job for job in tiny.Finished(settings(arms={"weight": 1})).ran if job.startswith("arm/")]
    assert trained == ["arm/model/evade-seed0", "arm/model/control-seed0"]


def test_only_new_texts_are_extracted_and_studies_can_share_a_cache(root):
    tiny.reviews().assign(label=lambda t: t.label.to_numpy()[::-1]).to_csv("reviews.csv", index=False)
    assert extracted(tiny.Finished(settings(stages=[], seed=3, probe={"c": [2]}))) == 0
    tiny.reviews(162).to_csv("reviews.csv", index=False)
    assert extracted(tiny.Finished(settings(stages=[], name="other", cache={"folder": "results/tiny/cache"}))) == 2


@pytest.mark.parametrize("change", ["weights", "dtype", "first token"])
def test_the_cache_does_not_outlive_what_decided_its_values(root, change):
    tiny.save(tiny.network(seed=change == "weights"), "model")
    if change == "first token":
        tokenizer = tiny.tokenizer()
        tokenizer.bos_token = "<|turn|>"
        tokenizer.save_pretrained("model")
    model = {"name": "model", "dtype": "bfloat16" if change == "dtype" else "auto"}
    assert extracted(tiny.Finished(settings(stages=[], models=[model]))) == 160


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes([b[-9] ^ 64]) + b[-8:], lambda b: b""],
    ids=["cut", "flipped", "empty"],
)
def test_a_damaged_shard_is_noticed_and_rebuilt(root, damage, caplog):
    expected = tiny.select(root, "readability"), tiny.select(root, "predictions")
    for shard in root.glob("cache/activations/*/*.safetensors"):
        shard.write_bytes(damage(shard.read_bytes()))
    shutil.rmtree(root / "work")
    done = tiny.Finished(settings(stages=[]))
    assert "damaged" in caplog.text
    assert done.table("readability").value.to_numpy() == pytest.approx(expected[0].value, abs=1e-3)
    assert done.table("predictions").score.to_numpy() == pytest.approx(expected[1].score, abs=1e-4)


@pytest.mark.parametrize("writes", [0, 3, 12, 30])
def test_a_full_disk_is_named_and_leaves_no_wrong_table(root, monkeypatch, writes):
    before, changed, left = tiny.table_bytes(root), settings(stages=[], seed=1), iter(range(writes))

    def flush(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError) as failure:
        patch.setattr(os, "fsync", flush)
        tiny.Finished(changed)
    assert "The disk is full" in runner.explain(failure.value)
    assert tiny.table_bytes(root) == before
    assert not list(root.rglob("*.partial"))
    resumed = tiny.table_bytes(tiny.Finished(changed).root)
    shutil.rmtree(root)
    assert resumed == tiny.table_bytes(tiny.Finished(changed).root) != before


def test_one_seed_gives_identical_results_and_other_shard_sizes_the_same_verdicts(root, monkeypatch):
    expected, scores, verdicts = (
        tiny.table_bytes(root),
        tiny.select(root, "predictions").score,
        tiny.select(root, "verdicts").verdict,
    )
    shutil.rmtree(root)
    assert tiny.table_bytes(tiny.Finished(settings()).root) == expected
    shutil.rmtree(root)
    monkeypatch.setattr("probeworks.cache.store.SHARD_BYTES", 20_000)
    other = tiny.Finished(settings(cache={"shards": 5}))
    assert np.abs(other.table("predictions").score - scores).max() < 1e-4
    pd.testing.assert_series_equal(other.table("verdicts").verdict, verdicts)


def test_a_cache_larger_than_the_free_disk_is_refused(study, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(StudyError, match=r"The cache needs.*cache\.folder"):
        tiny.Finished(study())


def test_stored_files_carry_a_format_version_and_none_is_a_pickle(root):
    for path in (root / "manifest.json", root / "probes" / "model" / "probe.json"):
        assert json.loads(path.read_text())["format_version"] == 2
    assert {path.suffix for path in root.rglob("*") if path.is_file()} == {".json", ".csv", ".safetensors"}
