"""Reading study files, and those that are shipped."""

from pathlib import Path

import pytest

from probeworks.common.errors import StudyError
from probeworks.config.loading import load_study
from probeworks.config.reference import reference
from probeworks.workflow.places import WORKFLOW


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
    "path", sorted([*WORKFLOW.glob("config/*.yaml"), *WORKFLOW.glob("config/[er]*/*.yaml")]), ids=lambda p: p.stem
)
def test_the_shipped_studies_are_valid(path):
    assert load_study(path).name == path.stem.replace("config", "reviews")


def test_the_config_reference_is_the_schemas():
    assert (WORKFLOW / "docs" / "config.md").read_text(encoding="utf-8") == reference(), "run: make docs/config.md"
