"""The study through real Snakemake, and the command line."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tiny
from fault_trial import trial
from filelock import FileLock

import probeworks
from probeworks.common.errors import StudyError
from probeworks.common.storage import FORMAT_VERSION
from probeworks.config.loading import load_study
from probeworks.config.reference import reference
from probeworks.frontend.cli import main
from probeworks.workflow.machine import gpus, memory_mb, minutes, own_gpu
from probeworks.workflow.places import WORKFLOW


def modified(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*.*")}


def test_snakemake_runs_every_stage_then_nothing_and_rebuilds_the_report_without_torch(study, whole):
    Path("elsewhere").mkdir()
    shutil.move("reviews.csv", "elsewhere")
    line = ["--cores", "2", "--directory", "elsewhere", "--configfile", tiny.write_study(whole.plan.study.model_dump())]
    line = ["--set-threads", "heads=1", *line]  # as in `whole`: the last digit depends on the number of threads
    first, root = tiny.command("snakemake", *line), Path("elsewhere/results/tiny")
    assert first.returncode == 0, first.stdout
    assert tiny.table_bytes(root) == tiny.table_bytes(whole.root)
    assert first.stdout.index("has test AUROC") < first.stdout.index("[arm/") < first.stdout.index("Verdicts")
    assert str(root / "report" / "index.html") in first.stdout

    before = modified(root / "report") | modified(root / "logs")
    os.utime("elsewhere/reviews.csv")
    assert "Nothing to be done" in tiny.command("snakemake", *line).stdout
    assert modified(root / "report") | modified(root / "logs") == before

    assert tiny.command("snakemake", "--report", "gallery.html", *line).returncode == 0
    assert "how well a probe reads" in next(Path().rglob("gallery.html")).read_text()

    expected = (root / "report" / "paper.pdf").read_bytes()
    for folder in ("cache", "adapters", "work", "figures", "report", "../../.snakemake"):
        shutil.rmtree(root / folder)
    Path("broken").mkdir()
    Path("broken/torch.py").write_text("raise SystemExit('torch was imported')")
    rebuilt = tiny.command(
        "snakemake", "report", *line, env={**os.environ, "PYTHONPATH": str(Path("broken").resolve())}
    )
    assert rebuilt.returncode == 0, rebuilt.stdout
    assert (root / "report" / "paper.pdf").read_bytes() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prob": {}}, "did you mean probe"),
        ({"data": {"label": "rating"}}, "no column 'rating'"),
        ({"data": {"ignore": "bad"}}, "single class"),
    ],
)
def test_a_mistake_stops_the_run_with_one_message_before_any_model_loads(study, change, message):
    done = tiny.command("snakemake", "--cores", "2", "--configfile", tiny.write_study(study(**change)))
    assert (done.returncode, done.stdout.count(message)) == (1, 1), done.stdout
    assert "Traceback" not in done.stdout
    assert not Path("results/tiny/logs/fetch").exists()


def test_init_check_run_report_score_and_watch(model_folder, capfd):
    data, name = tiny.reviews(), "my reviews; $(touch ran).csv"
    data.rename(columns={"text": "Review", "label": "Verdict"}).to_csv(name, sep=";", index=False)
    assert main(["init", name, "--model", model_folder]) == main(["check", "study.yaml"]) == 0
    assert re.search(r"Rows +160.*'bad' 80 \(flagged\).*Example.*Estimate", capfd.readouterr().out, re.S)
    assert main(["init", name]) == 1
    assert main(["run", "study.yaml", "--set", "name=own", "--set", "probe.layers=[2]"]) == 0
    assert set(tiny.select("results/own", "readability").layer) == {2}
    assert not Path("ran").exists()

    figures = modified("results/own/figures")
    Path("results/own/custom/sections").mkdir(parents=True)
    Path("results/own/custom/sections/more.md").write_text("# One more thing")
    assert main(["report", "results/own"]) == 0
    assert "One more thing" in Path("results/own/report/index.html").read_text()
    assert modified("results/own/figures") == figures

    probe, expected = "results/own/probes/tiny-gpt2", tiny.select("results/own", "predictions")
    capfd.readouterr()
    assert main(["score", probe, name, "--model", model_folder]) == 0
    scored = pd.read_csv(io.StringIO(capfd.readouterr().out))
    assert scored.score[expected.row].to_numpy() == pytest.approx(expected.score, abs=1e-4)
    assert main(["watch", probe, "the film", "--model", model_folder, "--tokens", "3"]) == 0
    assert re.search(r"film{-?\d+\.\d}.*threshold", capfd.readouterr().out, re.S)
    assert main(["score", probe, name, "--model", tiny.save(tiny.network(seed=1), "other")]) == 1
    assert "weights are different" in capfd.readouterr().err


def test_two_studies_run_side_by_side_on_one_cache_but_one_study_not_twice(study):
    files = [tiny.write_study(study(name=name, stages=[], cache={"folder": "shared"}), f"{name}.yaml") for name in "ab"]
    runs = [
        subprocess.Popen([Path(sys.executable).with_name("probeworks"), "run", file, "--cores", "1"]) for file in files
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert tiny.select("results/a", "predictions").score.equals(tiny.select("results/b", "predictions").score)
    with FileLock("results/a/work/locks/study"):
        assert "Another run" in tiny.command("probeworks", "run", files[0]).stdout


def test_labels_and_revisions_are_read_as_written():
    Path("a.yaml").write_text(
        "name: a\nmodels: [{name: m, revision: 010}]\ndata: {path: a.csv, positive: yes}\n"
        "behaviour: {answers: {yes: ' a', no: ' b'}}\n"
    )
    study = load_study("a.yaml")
    assert (study.models[0].revision, study.data.positive, list(study.behaviour.answers)) == (
        "010",
        "yes",
        ["yes", "no"],
    )
    assert (study.data.group, study.data.label, study.arms.steps) == (None, "label", 40)


@pytest.mark.parametrize(
    "change", ["name=../out", "name=a b", "name=$(id)", "models=[{name: m, alias: ../x}]", "transfer={../x: a.csv}"]
)
def test_no_name_can_leave_the_results_folder(study, change):
    with pytest.raises(StudyError, match="use only letters"):
        load_study(study(), [change])


@pytest.mark.parametrize(
    "path", sorted([*WORKFLOW.glob("config/*.yaml"), *WORKFLOW.glob("config/examples/*.yaml")]), ids=lambda p: p.stem
)
def test_the_shipped_studies_are_valid(path):
    assert load_study(path).name == path.stem.replace("config", "reviews")


def test_the_config_reference_is_the_schemas():
    assert (WORKFLOW / "docs" / "config.md").read_text(encoding="utf-8") == reference(), "run: make docs/config.md"


def test_the_committed_example_opens_and_builds_a_whole_report():
    shutil.copytree(WORKFLOW / "results" / "paper" / "tables", "paper/tables")
    shutil.copy(WORKFLOW / "results" / "paper" / "manifest.json", "paper")
    assert sum(path.stat().st_size for path in Path("paper").rglob("*.*")) < 2_000_000
    post = (probeworks.build_report("paper") / "post.md").read_text()
    assert f"{tiny.select('paper', 'metrics', subject='probe', metric='auroc').value.item():.3f}" in post
    assert "Which heads" in post
    assert "were edited" not in post
    assert set(tiny.select("paper", "forecasts").by) == {"probeworks"}  # its authors knew the outcome


def test_a_probe_that_is_damaged_or_from_a_later_release_is_refused(whole):
    folder = Path(shutil.copytree(whole.root / "probes" / "tiny-gpt2", "probe"))
    weights = (folder / "probe.safetensors").read_bytes()
    (folder / "probe.safetensors").write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    with pytest.raises(StudyError, match="not the file"):
        probeworks.load_probe(folder)
    (folder / "probe.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(StudyError, match="Upgrade"):
        probeworks.load_probe(folder)


def test_requests_follow_the_model_and_grow_on_retry(whole, monkeypatch):
    plan, job, facts = whole.plan, whole.plan.jobs["arm/tiny-gpt2/task-seed0"], whole.plan.facts
    small = memory_mb(plan, job), minutes(plan, job)
    assert (memory_mb(plan, job, 2), minutes(plan, job, 2), gpus(plan, job)) == (2 * small[0], 2 * small[1], 0)
    monkeypatch.setattr(plan, "facts", lambda job_id: {**facts(job_id), "bytes": 16 << 30})
    assert memory_mb(plan, job) > 32_000
    assert (gpus(plan, job), gpus(plan, plan.jobs["probe/tiny-gpt2"])) == (1, 0)


def test_local_jobs_take_a_gpu_each(whole, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with own_gpu(job := whole.plan.jobs["heads/tiny-gpt2"]):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
        with own_gpu(job):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "1"


def test_a_killed_run_goes_on_with_no_unlocking_and_ends_with_the_same_tables(study):
    [(_, _, same, output)] = trial(study(arms={"seeds": 1}), kills=1, seed=0)
    assert same, output


def test_a_nan_is_named_in_the_terminal_and_the_last_good_report_stays(study):
    path = tiny.write_study(study(stages=[], models=[tiny.save(network := tiny.network(), "model")]))
    before = tiny.Finished(load_study(path).model_dump(), report=True).root
    expected = tiny.table_bytes(before), (before / "report" / "paper.pdf").read_bytes()
    network.transformer.wte.weight.data[tiny.tokenizer().encode(" bold")] = float("nan")
    tiny.save(network, "model")
    done = tiny.command("probeworks", "run", path)
    assert done.returncode == 1
    assert "not finite" in done.stdout
    assert (tiny.table_bytes(before), (before / "report" / "paper.pdf").read_bytes()) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"data": {"level": "token"}, "probe": {"layers": [2]}},
        {"probe": {"sites": ["transformer.h.1.mlp.c_fc", "transformer.h.1.mlp.act"], "pooling": "score_max"}},
        {},
    ],
    ids=["one layer of tokens", "wide modules", "defaults"],
)
def test_check_counts_all_that_the_cache_will_hold(study, monkeypatch, changes):
    needed = []
    monkeypatch.setattr("probeworks.frontend.check.require_room", lambda _, size: needed.append(size))
    probeworks.check(settings := study(stages=[], **changes))
    stored = sum(path.stat().st_size for path in tiny.Finished(settings).root.glob("cache/**/*.safetensors"))
    assert needed[0] == pytest.approx(stored, rel=0.1)


def test_check_expects_more_memory_for_a_long_text_than_for_short_ones(study):
    """One text's logits can outweigh the model, which is why its length must count."""
    folder = tiny.save(tiny.network(vocab_size=100_000, max_position_embeddings=4096), "model")
    tiny.reviews().replace({tiny.reviews().text[0]: " ".join(["bold"] * 4000)}).to_csv("reviews.csv", index=False)
    gigabytes = re.search(r"([\d.]+) GB of memory", probeworks.check(study(models=[folder])))[1]
    assert float(gigabytes) > 2 * 4000 * 100_000 * 4 / 1e9
