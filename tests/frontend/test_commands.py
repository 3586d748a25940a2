"""The commands, from a file of the user's own to scoring new text."""

import io
import re
from pathlib import Path

import pandas as pd
import pytest
import tiny

import probeworks
from probeworks.frontend.cli import main


def test_init_check_run_report_score_and_watch(model_folder, capfd):
    data, name = tiny.reviews(), "my reviews; $(touch ran).csv"
    data.rename(columns={"text": "Review", "label": "Verdict"}).to_csv(name, sep=";", index=False)
    assert main(["init", name, "--model", model_folder]) == main(["check", "study.yaml"]) == 0
    assert re.search(r"Rows +160.*'bad' 80 \(flagged\).*Example.*Estimate", capfd.readouterr().out, re.S)
    assert main(["init", name]) == 1
    assert main(["run", "study.yaml", "--set", "name=own", "--set", "probe.layers=[2]"]) == 0
    said = "".join(capfd.readouterr()[::-1])
    assert said.index("has test AUROC") < said.index("Verdicts") < said.index("results/own/report/index.html")
    assert set(tiny.select("results/own", "readability").layer) == {2}
    assert not Path("ran").exists()

    figures = tiny.modified("results/own/figures")
    Path("results/own/custom/sections").mkdir(parents=True)
    Path("results/own/custom/sections/more.md").write_text("# One more thing")
    assert main(["report", "results/own"]) == 0
    assert "One more thing" in Path("results/own/report/index.html").read_text()
    assert tiny.modified("results/own/figures") == figures

    probe, expected = "results/own/probes/tiny-gpt2", tiny.select("results/own", "predictions")
    capfd.readouterr()
    assert main(["score", probe, name, "--model", model_folder]) == 0
    scored = pd.read_csv(io.StringIO(capfd.readouterr().out))
    assert scored.score[expected.row].to_numpy() == pytest.approx(expected.score, abs=1e-4)
    assert main(["watch", probe, "the film", "--model", model_folder, "--tokens", "3"]) == 0
    assert re.search(r"film{-?\d+\.\d}.*threshold", capfd.readouterr().out, re.S)
    assert main(["score", probe, name, "--model", tiny.save(tiny.network(seed=1), "other")]) == 1
    assert "weights are different" in capfd.readouterr().err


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
