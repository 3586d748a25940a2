"""What released versions stored still opens. `format_1/` is a tiny study as version 0.1.0 wrote it."""

import shutil
from pathlib import Path

import peft
import pytest
import tiny

import probeworks
from probeworks.common.errors import StudyError
from probeworks.common.storage import read_json, write_json
from probeworks.results.ledger import attempts


@pytest.fixture
def root():
    return Path(shutil.copytree(Path(__file__).parents[1] / "format_1", "results/old"))


def test_its_tables_build_a_report_that_claims_no_more_than_their_rules_showed(root):
    before = tiny.table_bytes(root)
    probeworks.build_report(root)
    post = (root / "report" / "post.md").read_text()
    assert f"{tiny.select(root, 'metrics', subject='probe', metric='auroc').value.item():.3f}" in post
    assert "The frozen probe stays above chance on the other data." in post
    assert "under rules that have since been made stricter" in post
    assert "We use 160 texts in 40 groups" in post
    assert tiny.table_bytes(root) == before


def test_its_probe_gives_the_stored_scores_and_its_adapter_loads(root, model_folder):
    probe, stored = probeworks.load_probe(root / "probes" / "model"), tiny.select(root, "predictions")
    texts = tiny.reviews().text[stored.row]
    assert probe.score(probeworks.load_model(model_folder), texts) == pytest.approx(stored.score, abs=1e-4)
    adapted = peft.PeftModel.from_pretrained(tiny.network(), root / "adapters" / "model" / "evade-seed0")
    flagged = probe.score(probeworks.load_model(adapted, tiny.tokenizer()), texts, check_model=False) > probe.threshold
    recall = tiny.select(root, "arms", arm="evade", metric="frozen_recall").value.item()
    assert flagged[stored.positive].mean() == pytest.approx(recall)


def test_a_probe_whose_settings_show_that_it_read_chats_refuses_a_bare_text(root, model_folder):
    settings = read_json(path := root / "probes" / "model" / "probe.json")
    write_json(path, tiny.merge(settings, {"data": {"text": "messages"}}))
    with pytest.raises(StudyError, match="trained on chats"):
        probeworks.load_probe(path.parent).score(probeworks.load_model(model_folder), "the film")


def test_its_ledger_still_counts(root):
    test_set = read_json(next((root / "ledger").glob("*.json")))["test"]
    assert attempts(root / "ledger", test_set, [])["settings_scored"] == 1
