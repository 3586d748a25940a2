"""Snakemake as its users know it. `tiny.command` starts the program, and `tiny.snakemake` calls it in this process."""

import os
import re
import shutil
from pathlib import Path

import pytest
import tiny
from filelock import FileLock
from harness import planned

from probeworks.workflow.places import WORKFLOW

ROOT = Path("results/tiny")
STUDY = ("--configfile", "study.yaml")


def test_every_table_and_the_post_are_targets(copied, whole):
    for path in [*ROOT.glob("tables/*"), ROOT / "report" / "index.html"]:
        path.unlink()
    assert planned(ROOT / "report" / "index.html", *STUDY) >= {"tables", "documents"}
    targets = [ROOT / "tables" / path.name for path in whole.root.glob("tables/*")]
    assert tiny.snakemake(*targets, *STUDY) == (["tables"], [])
    assert tiny.table_bytes(ROOT) == tiny.table_bytes(whole.root)


def test_until_stops_where_it_is_told_to(study):
    ran, errors = tiny.snakemake("--until", "probe", "--configfile", tiny.write_study(study(probe=tiny.ONE_SITE)))
    assert ({job.partition("/")[0] for job in ran}, errors) == (
        {"data", "fetch", "tokenise", "cache", "readability", "probe"},
        [],
    )
    assert (ROOT / "probes" / "tiny-gpt2" / "probe.json").exists()
    assert not (ROOT / "tables").exists()


def test_forcerun_runs_that_rule_and_what_follows(copied):
    assert tiny.Finished(copied(), "--forcerun", "stream").ran == ["stream/tiny-gpt2", "tables"]


def test_a_dry_run_and_the_dag_write_nothing_and_work_while_the_study_runs(copied):
    tiny.write_study(copied(audits={"stream": {"rows": 2}}))
    with FileLock(ROOT / "work" / "locks" / "study"):
        before = tiny.modified("results")
        dry = tiny.command("snakemake", "-n", *STUDY)
        dag = tiny.command("snakemake", "--dag", *STUDY, stderr=None)
        assert tiny.modified("results") == before
    assert re.search(r"rule stream:\n +input: .*corpus.json.*probe.json.*\n +output: .*stream.json", dry.stdout), (
        dry.stdout
    )
    assert "rule causal" not in dry.stdout
    assert re.fullmatch(r"digraph snakemake_dag \{.*\"outcome.*\}\s*", dag.stdout, re.S), dag.stdout


def test_a_dry_run_of_a_new_study_makes_no_results(study):
    assert "arm" in planned("--configfile", tiny.write_study(study()))
    assert not Path("results").exists()


def test_summary_says_what_is_out_of_date_and_touch_settles_it(copied, capsys):
    def pending():
        capsys.readouterr()
        tiny.snakemake("--summary", *STUDY)
        return {line.split("\t")[0] for line in capsys.readouterr().out.splitlines() if "update pending" in line}

    assert pending() == set()
    tiny.write_study(copied(heads={"rows": 8}))
    before = tiny.table_bytes(ROOT)
    assert {f"{ROOT}/work/models/tiny-gpt2/heads.json", f"{ROOT}/tables/heads.csv"} <= pending()
    assert tiny.snakemake("--touch", *STUDY) == ([], [])
    assert (pending(), planned(*STUDY), tiny.table_bytes(ROOT)) == (set(), set(), before)


def test_snakemakes_own_report_shows_the_figures_with_their_captions(copied):
    tiny.snakemake("--report", "gallery.html", *STUDY)
    assert "how well a probe reads" in Path("gallery.html").read_text()


def test_a_copy_of_the_tables_alone_rebuilds_the_same_report_without_torch(whole):
    shutil.copytree(whole.root / "tables", ROOT / "tables")
    shutil.copy(whole.root / "manifest.json", ROOT)
    Path("broken").mkdir()
    Path("broken/torch.py").write_text("raise SystemExit('torch was imported')")
    tiny.write_study(whole.study.model_dump())
    rebuilt = tiny.command("snakemake", "report", "--cores", "1", *STUDY, env={**os.environ, "PYTHONPATH": "broken"})
    assert rebuilt.returncode == 0, rebuilt.stdout
    for path in (whole.root / "report").rglob("*.*"):
        assert (ROOT / path.relative_to(whole.root)).read_bytes() == path.read_bytes(), path


def test_a_second_run_does_nothing_even_once_the_data_are_touched(copied):
    before = tiny.modified(ROOT)
    os.utime("reviews.csv")
    assert tiny.snakemake(*STUDY) == ([], [])
    assert tiny.modified(ROOT) == before


OURS = str(WORKFLOW / "Snakefile")
MODULE = f"module ours:\n    snakefile: {OURS!r}\n    config: "
USERS = {
    "include": f'configfile: "study.yaml"\ninclude: {OURS!r}\n',
    "module": f'configfile: "study.yaml"\n{MODULE}config\nuse rule * from ours\n',
    "a section": f'configfile: "lab.yaml"\n{MODULE}config["probes"]\nuse rule * from ours as probes_*\n',
}


@pytest.mark.parametrize("how", USERS)
def test_a_users_snakefile_gets_its_own_settings_as_they_were_written(how):
    tiny.reviews().replace({"good": "yes", "bad": "010"}).to_csv("reviews.csv", index=False)
    written = "name: mine\nmodels: [m]\ndata: {path: reviews.csv, positive: yes, label_map: {010: off}}\n"
    Path("study.yaml").write_text(written)
    Path("lab.yaml").write_text("other: 1\nprobes:\n  " + written.replace("\n", "\n  "))
    Path("Snakefile").write_text(USERS[how])
    assert tiny.snakemake("results/mine/work/data.json", snakefile="Snakefile")[1] == []
    facts = tiny.Result.load("results/mine/work/data.json").facts
    assert (facts["classes"], facts["flagged"]) == (["off", "yes"], ["yes"])
    assert [path.name for path in Path("results").iterdir()] == ["mine"]


def test_with_no_settings_the_default_study_is_planned_and_config_changes_it():
    assert "arm" in planned()
    assert "arm" not in planned("--config", "stages=[audits]")
