"""examples/extend, copied away from the package as a user would copy it."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
from harness import planned

import probeworks
from probeworks.common import code
from probeworks.common.errors import StudyError
from probeworks.config.loading import read_settings

EXAMPLE = tiny.WORKFLOW / "examples" / "extend"
ROOT = Path("results/tiny")


@pytest.fixture
def extended(study, monkeypatch):
    """The example's own additions, on a tiny model. Its modules are found only because they are in this folder."""
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("results", ".*", "__*"))
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if Path(entry) != EXAMPLE and "pytest-" not in entry])
    for module in ("gaussian", "by_length", "alarm"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    code._file_of.cache_clear()
    own = read_settings(Path("study.yaml"))
    added = {name: {"extra": own[name]["extra"]} for name in ("audits", "arms")}
    probe = {**tiny.ONE_SITE, "families": own["probe"]["families"]}
    yield lambda **changes: tiny.merge(study(**added, probe=probe, stages=own["stages"]), changes)
    code._file_of.cache_clear()


def test_a_users_workflow_runs_their_family_audit_arm_and_rule(extended):
    tiny.write_study(extended(arms={"seeds": 1, "weight": 3}))
    ran, errors = tiny.snakemake(snakefile="Snakefile")
    assert errors == []
    assert {"study_audit_by_length/tiny-gpt2", "study_arm/tiny-gpt2/alarm-seed0"} <= set(ran)
    families = tiny.select(ROOT, "families").set_index("family").value
    assert list(families.index) == ["logistic", "RidgeClassifier", "gaussian"]
    assert tiny.select(ROOT, "probe").family.item() == families.idxmax()
    assert tiny.select(ROOT, "verdicts", check="by_length").verdict.item() == "pass"
    alarms = tiny.select(ROOT, "arms", metric="frozen_fpr").set_index("arm").value
    assert alarms["alarm"] > alarms["task"] + 0.2
    post = (ROOT / "report" / "post.md").read_text()
    for words in ("Does it work at every length?", "figures/by_length.svg", "Is it above chance at every", "*alarm*"):
        assert words in post
    predictions = tiny.select(ROOT, "predictions")
    assert len(tiny.select(ROOT, "mistakes")) == (predictions.flagged != predictions.positive).sum()

    def stale():
        return {rule.removeprefix("study_") for rule in planned(snakefile="Snakefile")}

    assert stale() == set()
    Path("by_length.py").write_text(Path("by_length.py").read_text().replace("0.65", "0.7"))
    assert stale() == {"audit_by_length", "tables", "figures", "documents", "gallery", "mistakes"}

    # A colleague can rebuild the report without any of that code.
    for module in ("gaussian", "by_length", "alarm"):
        Path(f"{module}.py").unlink()
        del sys.modules[module]
    shutil.rmtree(ROOT / "work")
    assert (probeworks.build_report(ROOT) / "post.md").read_text() == post


def test_a_probe_with_no_direction_runs_through_every_stage_and_is_not_called_linear(extended):
    probe = {"families": [{"use": "gaussian:Gaussian"}]}
    done = tiny.Finished(extended(probe=probe, stages=["audits", "arms", "heads"], arms={"seeds": 1}), report=True)
    assert "no single direction" in done.verdict("causal").reason
    assert (done.verdict("readable").verdict, done.verdict("stream").verdict) == ("pass", "pass")
    assert "contribution" not in set(done.table("heads").metric)
    assert set(done.table("head_changes").arm) == {"evade", "control", "alarm"}
    post = (ROOT / "report" / "post.md").read_text().partition("## References")[0]
    assert post.startswith("# A probe finds")
    assert not any(words in post for words in ("linear probe", "linearly"))


def test_the_example_audit_fails_a_probe_that_works_only_on_short_texts(model_folder):
    from by_length import ByLength

    table = tiny.reviews(1200).assign(length=lambda table: table.text.str.count(" "))
    is_long = table.length > table.length.median() - 1
    labels = table.label.where(~is_long, np.random.default_rng(0).permutation(table.label))
    experiment = probeworks.prepare(model_folder, table.text, labels, positive="good")
    probe = probeworks.fit(experiment, layers=[1], pooling="mean", c=[1])
    assert probeworks.audit(experiment, probe, ByLength()).verdict("by_length").verdict == "fail"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('tables = ("by_length",)', 'tables = ("metrics",)', "'metrics'. That name is taken"),
        ('"by_length",\n    "Is it', '"readable",\n    "Is it', "'readable'. That name is taken"),
        ('"fail": "In', '"failed": "In', "no claim for 'fail'"),
        ("(probeworks.Audit)", "", "cannot be made|subclass of probeworks.Audit"),
        ("bands: int", "strips: int", "bands"),
    ],
)
def test_an_audit_that_breaks_the_contract_is_refused_before_anything_runs(extended, old, new, message):
    Path("by_length.py").write_text(Path("by_length.py").read_text().replace(old, new))
    with pytest.raises(StudyError, match=message):
        probeworks.check(extended())
