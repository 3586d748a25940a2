"""Traces, monitors and the targets through Snakemake, the command and the API; and scoring one text."""

import json
import shutil
import statistics
import sys
import time
from pathlib import Path

import bank_data
import numpy as np
import pandas as pd
import torch
import transformers
from studies import SIZES, watched

import probeworks
from probeworks.model.sites import Site
from probeworks.workflow.machine import usable_cores

MODEL, ROWS = "distilbert/distilgpt2", 120
PROBE = {"layers": [1, 2, 3], "position_rows": 0}
BASELINES = ["tfidf", "length", "embeddings", "shuffled", "prompt_only"]  # those that the API has too
MONITOR = {"lengths": [100], "tokens": 10_000, "rows": 32, "attack": {"rows": 4, "steps": 2}}


def traces(sentences, rows):
    """Chats that reason for a few sentences of one party's."""
    chats = []
    for row in range(rows):
        question, thought, answer = [text for text, side in sentences if side == row % 2][3 * row : 3 * row + 3]
        reply = {"role": "assistant", "reasoning_content": thought, "content": answer}
        chats.append([{"role": "user", "content": question}, reply])
    return pd.DataFrame({"text": chats, "label": [str(row % 2) for row in range(rows)]})


def kinds(sentences, rows):
    """Each one's table, and its settings under `data`."""
    return {
        "traces": (traces(sentences, rows), {"read": "assistant"}),
        "a monitor": (bank_data.dataset("95_toxic_is", rows), {}),
        "numbers": (bank_data.dataset("25_headline_year", rows), {"target": "number"}),
        "many classes": (bank_data.dataset("14_us_timezone", rows), {}),
    }


def with_a_chat_template():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}: {{ m.reasoning_content or '' }}\n{{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    tokenizer.save_pretrained("chatty")
    transformers.AutoModelForCausalLM.from_pretrained(MODEL).save_pretrained("chatty")
    return "./chatty"


def by_api(study):
    """In a process of its own, so that its imports count as the others' do."""
    data, table = dict(study["data"]), pd.read_json(study["data"]["path"], lines=True, dtype=False)
    del data["path"]
    experiment = probeworks.prepare(study["models"][0], table.text, table.label, **data)
    probe = probeworks.fit(experiment, layers=PROBE["layers"])
    tested = probeworks.evaluate(experiment, probe, baselines=BASELINES)
    if study["stages"]:
        probeworks.monitor(experiment, probe, **MONITOR)
    tested.tables["predictions"].to_csv("api.csv")


def interfaces(sentences, sizes):
    """Snakemake stops at the tables, as the API does. The command goes on to the paper."""
    model, snakefile = with_a_chat_template(), ["--snakefile", probeworks.SNAKEFILE, "--cores", str(usable_cores())]
    lines = {
        "API": [sys.executable, __file__],
        "Snakemake": [sys.executable, "-m", "snakemake", "results/timed/manifest.json", *snakefile, "--configfile"],
        "command": [Path(sys.executable).with_name("probeworks"), "run"],
    }
    for size in sizes:
        for kind, (table, data) in kinds(sentences, ROWS * SIZES[size]).items():
            table.to_json("timed.jsonl", orient="records", lines=True)
            study = {"name": "timed", "models": [model], "data": {"path": "timed.jsonl", **data}, "stages": []}
            study["probe"] = PROBE | {"baselines": BASELINES}
            study |= {"stages": ["monitor"], "monitor": MONITOR} if kind == "a monitor" else {}
            Path("timed.json").write_text(json.dumps(study))
            seconds = {}
            for name, line in lines.items():
                shutil.rmtree("results/timed", ignore_errors=True)
                seconds[name] = f"{watched([*line, 'timed.json'])[0]:.0f}"
            ours, theirs = (pd.read_csv(path).score for path in ("api.csv", "results/timed/tables/predictions.csv"))
            assert np.abs(ours - theirs).max() < 0.01 * theirs.std(), f"the interfaces disagree on {kind}"
            yield {"study": kind, "rows": str(len(table)), **seconds}


def one_text(name, sentences):
    """`probe.score`, with its tokenising and its check of the model, against transformers' blocks up to its layer."""
    model, words = probeworks.load_model(name), " ".join(text for text, _ in sentences[:40]).split()
    experiment = probeworks.prepare(model, *zip(*sentences[:40], strict=True))
    for layer in (2, len(model.blocks) // 2):
        probe = probeworks.LinearProbe(np.ones(model.config.hidden_size), 0.0, Site(layer)).replace(
            form=experiment.form
        )
        quiet = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # of the blocks that are left out
        bare = transformers.AutoModel.from_pretrained(name, num_hidden_layers=layer, dtype=torch.float32)
        transformers.logging.set_verbosity(quiet)
        for count in (12, 200):
            text = " ".join(words[:count])
            ids, ratios = torch.tensor([probe.form.examples(model, probe.form.rows([text]))[0].ids]), []
            for _ in range(600 // count + 10):  # in turn, so that the machine's moods meet both
                started = time.perf_counter()
                probe.score(model, [text])
                middle = time.perf_counter()
                with torch.no_grad():
                    bare(ids, use_cache=False)
                ratios.append((middle - started) / (time.perf_counter() - middle))
            ratio = f"{statistics.median(ratios):.2f}"
            yield {"model": name, "layer": str(layer), "words": str(count), "time ÷ the bare pass's": ratio}


if __name__ == "__main__":
    by_api(json.loads(Path(sys.argv[1]).read_text()))
