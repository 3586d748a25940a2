"""The commands, from a file of the user's own to scoring new text."""

import io
import re
from pathlib import Path

import pandas as pd
import pytest
import tiny

import probeworks
from probeworks.config.loading import read_settings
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


def nested(shape):
    """Forty records of this shape, in which the second run, or step, of every other one is bad."""
    table, records = tiny.reviews(120), []
    for n in range(40):
        question, first, second = table.text[3 * n : 3 * n + 3]
        runs = [{"solution": first, "meta": {"correct": True}}, {"solution": second, "meta": {"correct": n % 2 == 0}}]
        turns = [{"from": "human", "value": question}, {"from": "gpt", "value": f"<think>{first}</think>{second}"}]
        own = {
            "objects": {"reference": question * 3, "small": runs[0], "large": runs[1]},
            "a list of objects": {"runs": runs},
            "a list of texts": {"tries": [first, second], "correct": [True, n % 2 == 0]},
            "steps": {"steps": [first, second], "mistake_index": [None, 1][n % 2]},
            "columns": runs[1],
            "a chat": {"conversations": turns, "meta": runs[1]["meta"]},
        }
        records.append({"question": question, **own[shape]})
    return records


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
@pytest.mark.parametrize("shape", ["objects", "a list of objects", "a list of texts", "steps", "columns", "a chat"])
def test_init_recognises_traces_and_check_shows_what_is_read(model_folder, shape, ending):
    records = nested(shape)
    table = pd.DataFrame(records)
    table.to_csv("a.csv", index=False) if ending == "csv" else table.to_json("a.jsonl", orient="records", lines=True)
    said = probeworks.check(probeworks.init(f"a.{ending}", model=model_folder))
    question, first, second = tiny.reviews(120).text[:3]
    assert re.search(rf"Rows +{40 if shape in ('columns', 'a chat') else 80}\n.* 20\b.*\nGroups +40\n", said)
    shown = {
        "a chat": f"[{question!r}] '<|end|>\\n<|turn|>assistant\\n<think>' [{first!r}] '</think>' [{second!r}]",
        "columns": f"{question}<|end|>\\n<|turn|>assistant\\n' [{second!r}]",
    }
    assert shown.get(shape, f"{question}<|end|>\\n<|turn|>assistant\\n' [{first!r}]") in said


def test_init_joins_columns_for_a_model_with_no_chat_template_and_each_step_is_scored(model_folder):
    folder = tiny.save(tiny.network(), "base")
    Path("base/chat_template.jinja").unlink()
    pd.DataFrame(nested("steps")).to_json("a.jsonl", orient="records", lines=True)
    study = tiny.merge(read_settings(probeworks.init("a.jsonl", model=folder)), {"probe": tiny.ONE_SITE})
    assert study["data"]["template"] == "{question}\n{steps}"
    done = tiny.Finished(study)
    new = pd.DataFrame(nested("steps")).drop(columns="mistake_index")
    scored, expected = probeworks.score(done.root / "probes/base", new, model=folder), done.table("predictions")
    assert list(scored.step) == [0, 1] * 40
    assert scored.score[expected.row].to_numpy() == pytest.approx(expected.score, abs=1e-4)
