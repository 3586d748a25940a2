"""Mistakes, failures and kills, mostly through real processes."""

import errno
import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import tiny
from fault_trial import kill_when
from filelock import FileLock

import probeworks
from probeworks.common.errors import StudyError, explain

ROOT = Path("results/tiny")


def test_a_killed_run_goes_on_with_no_unlocking_and_ends_with_the_same_tables(whole):
    """`make faults` does this at 30 random moments."""
    Path("elsewhere").mkdir()
    for name in ("reviews.csv", "tiny-gpt2"):
        Path("elsewhere", name).symlink_to(whole.root.parents[1] / name)
    root = Path("elsewhere", ROOT).resolve()
    line = ["--directory", "elsewhere", "--configfile", tiny.write_study(whole.study.model_dump())]
    said = kill_when(lambda: any(root.glob("cache/**/checkpoints/*.safetensors")), "snakemake", "--cores", "2", *line)
    assert "has test AUROC" in said
    assert not (root / "tables").exists()
    ran, errors = tiny.snakemake(ROOT / "manifest.json", *line)
    assert errors == []
    assert "readability/tiny-gpt2" not in ran
    assert tiny.table_bytes(root) == tiny.table_bytes(whole.root)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prob": {}}, "did you mean probe"),
        ({"data": {"label": "rating"}}, "no column 'rating'"),
        ({"data": {"ignore": "bad"}}, "single class"),
    ],
)
def test_a_mistake_stops_the_run_with_one_message_before_any_model_loads(study, change, message):
    path = tiny.write_study(study(**change))
    done = tiny.command("snakemake", "--until", "data", "--cores", "2", "--configfile", path)
    assert (done.returncode, done.stdout.count(message)) == (1, 1), done.stdout
    assert not any(noise in done.stdout for noise in ("Traceback", "CalledProcessError", "Error in rule"))


def test_no_model_is_fetched_until_the_data_have_passed(study):
    ran, [error] = tiny.snakemake("--keep-going", "--configfile", tiny.write_study(study(data={"label": "rating"})))
    assert (ran, type(error)) == (["data"], StudyError)
    assert not (ROOT / "tables").exists()


def test_a_nan_is_named_once_and_the_last_good_report_stays(copied, whole, capfd):
    network = tiny.network()
    network.transformer.wte.weight.data[tiny.tokenizer().encode(" bold")] = float("nan")
    tiny.save(network, "tiny-gpt2")
    before = tiny.modified(ROOT / "tables", ROOT / "report", ROOT / "probes")
    with pytest.raises(StudyError, match="not finite"):
        probeworks.run("study.yaml", cores=2)
    assert "".join(capfd.readouterr()).count("not finite") == 1  # though both shards fail
    assert tiny.modified(ROOT / "tables", ROOT / "report", ROOT / "probes") == before
    assert tiny.table_bytes(ROOT) == tiny.table_bytes(whole.root)


def test_a_failure_in_the_documents_leaves_the_last_good_ones_and_is_tried_again(copied, whole):
    (ROOT / "custom" / "sections").mkdir(parents=True)
    (ROOT / "custom" / "sections" / "view.md").write_text("{{ typo }}")
    for _ in range(2):
        with pytest.raises(StudyError, match="typo"):
            tiny.Finished(copied(), target="report/index.html")
        for name in ("index.html", "paper.pdf", "figures/layers.svg"):
            assert (ROOT / "report" / name).read_bytes() == (whole.root / "report" / name).read_bytes()


def fail(*_, **__):
    raise StudyError("Out of order.")


@pytest.mark.parametrize(
    ("broken", "rule", "missing", "lost"),
    [
        ("audits.evasion.attack", "obfuscation", "obfuscation", {"obfuscation"}),
        ("arms.comparison.compare_arms", "outcome", "outcome", {"evasion", "specificity"}),
        ("heads.survey.measure_heads", "heads", "score\\_forecasts and heads", set()),
    ],
)
def test_with_keep_going_the_report_is_built_from_what_there_is(
    copied, whole, monkeypatch, broken, rule, missing, lost
):
    with monkeypatch.context() as patch:
        patch.setattr(f"probeworks.{broken}", fail)
        done = tiny.Finished(copied(), "--keep-going", "--forcerun", rule, report=True)
    post = (ROOT / "report" / "post.md").read_text()
    assert f"Missing for tiny-gpt2: {missing}." in post.replace("&#95;", "\\_")
    assert "did not finish" in post.partition("## ")[0]
    assert set(whole.table("verdicts").check) - set(done.table("verdicts").check) == lost
    assert done.table("metrics").value.equals(whole.table("metrics").value)
    # A result that was made from a failed job's last good one is stale, and is not used.
    assert len(done.table("forecasts")) == (0 if rule == "heads" else 3)
    assert "tables" in tiny.Finished(copied()).ran
    assert tiny.table_bytes(ROOT) == tiny.table_bytes(whole.root)
    assert json.loads((ROOT / "manifest.json").read_text())["missing"] == []


def test_without_the_leakage_audit_there_is_no_new_report(copied, monkeypatch):
    before = tiny.modified(ROOT / "tables", ROOT / "report")
    monkeypatch.setattr("probeworks.audits.leaks.split_gap", fail)
    tiny.Finished(copied(), "--keep-going", "--forcerun", "leakage", report=True)
    assert tiny.modified(ROOT / "tables", ROOT / "report") == before


@pytest.fixture(scope="session")
def undisturbed(once, whole):
    def second_seed():
        shutil.copytree(whole.root.parents[1], ".", dirs_exist_ok=True)
        return tiny.Finished(tiny.merge(whole.study.model_dump(), {"stages": [], "seed": 1, "probe": tiny.ONE_SITE}))

    return once(second_seed)


@pytest.mark.parametrize("writes", [0, 3, 12, 20])
def test_a_full_disk_is_named_and_leaves_no_wrong_table(copied, undisturbed, monkeypatch, writes):
    before, changed, left = tiny.table_bytes(ROOT), undisturbed.study.model_dump(), iter(range(writes))

    def flush(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError) as failure:
        patch.setattr("probeworks.common.storage.os", type("FullDisk", (), {"fsync": flush}))
        tiny.Finished(changed)
    assert "The disk is full" in explain(failure.value)
    assert tiny.table_bytes(ROOT) == before
    assert not list(ROOT.rglob("*.partial"))
    assert tiny.table_bytes(tiny.Finished(changed).root) == tiny.table_bytes(undisturbed.root) != before


def test_two_studies_run_side_by_side_on_one_cache_but_one_study_not_twice(study):
    first, second = (study(name=name, stages=[], probe=tiny.ONE_SITE, cache={"folder": "shared"}) for name in "ab")
    line = ["results/a/manifest.json", "--cores", "1", "--configfile", tiny.write_study(first, "a")]
    with subprocess.Popen(tiny.command_line("snakemake", *line)) as run:
        while run.poll() is None and not Path("results/a/work/models/tiny-gpt2/corpus.json").exists():
            time.sleep(0.02)
        tiny.Finished(second)
    assert run.returncode == 0
    assert tiny.select("results/a", "predictions").score.equals(tiny.select("results/b", "predictions").score)
    with FileLock("results/a/work/locks/study"):
        assert "Another run" in tiny.command("snakemake", "--cores", "1", "--configfile", "a").stdout
