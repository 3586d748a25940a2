"""Studies of activations that another program made, against the same study of the model itself."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers
from safetensors.torch import save_file

import probeworks
from probeworks import StudyError
from probeworks.config.loading import parse_study
from probeworks.frontend.cli import main
from probeworks.workflow.places import WORKFLOW

ALIKE = {"layers": [1, 2], "baselines": ["tfidf", "length", "shuffled"], "position_rows": 0}


@pytest.fixture
def served(study, model_folder):
    """Settings for a model whose folder holds no weights."""
    shutil.copytree(model_folder, "shape/tiny-gpt2", ignore=shutil.ignore_patterns("*.safetensors"))
    return lambda **changes: study(models=[{"name": "shape/tiny-gpt2", "activations": "dump"}], **changes)


@torch.no_grad()
def states(folder, lines):
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    passes = (network(torch.tensor([line["token_ids"]]), output_hidden_states=True) for line in lines)
    return [torch.cat(own.hidden_states) for own in passes]  # [layer, token, width]


def index(lines):
    joined = {name: torch.tensor([each for line in lines for each in line[name]]) for name in ("token_ids", "read")}
    return joined | {"lengths": torch.tensor([len(line["read"]) for line in lines])}


def pooled(lines, values, layer):
    read = [own[layer][torch.tensor(line["read"]).bool()] for line, own in zip(lines, values, strict=True)]
    return {
        f"layer_{layer}.last": torch.stack([own[-1] for own in read]),
        f"layer_{layer}.mean": torch.stack([own.mean(0) for own in read]),
    }


def write(**files):
    Path("dump").mkdir(exist_ok=True)
    for name, tensors in files.items():
        save_file(tensors, f"dump/{name}.safetensors")


def as_documented(folder, settings):
    assert main(["tokens", tiny.write_study(settings), "-o", "ids.jsonl"]) == 0
    [code] = re.findall(r"```python\n(.*?)```", (WORKFLOW / "docs/activations.md").read_text(), re.DOTALL)
    exec(code.replace("meta-llama/Llama-3.1-70B", folder))


def a_file_for_each_layer(folder, settings):
    """One pooled and in another order, and one by token in sequences that go on past the text."""
    lines = probeworks.tokens(settings)[::-1]
    longer = [{"token_ids": [*line["token_ids"], 7], "read": [*line["read"], 0]} for line in lines[::-1]]
    by_token = torch.cat([own[2] for own in states(folder, longer)]).double()
    write(a=index(lines) | pooled(lines, states(folder, lines), 1), b=index(longer) | {"layer_2": by_token})


@pytest.mark.parametrize("dump", [as_documented, a_file_for_each_layer])
def test_the_tables_are_those_of_the_model_itself(study, served, model_folder, dump):
    own = tiny.Finished(study(name="own", stages=[], probe=ALIKE | {"prefixes": []}))
    settings = served(report={"quote_data": True})
    dump(model_folder, settings)
    assert "hold every row in" in probeworks.check(settings)
    done = tiny.Finished(settings, report=True)

    assert max(tiny.table_differences(done.root, own.root).values()) < 1e-3  # rounding can swap two ranks
    assert np.allclose(done.table("predictions").score, own.table("predictions").score, atol=1e-3)
    assert done.verdict("readable").verdict == "pass"
    assert "We did not run the model" in (done.root / "report/post.md").read_text()
    assert json.loads((done.root / "manifest.json").read_text())["models"]["tiny-gpt2"]["blocks"] == 3

    probe, texts = (
        probeworks.load_probe(done.root / "probes/tiny-gpt2"),
        tiny.reviews().text[done.table("predictions").row],
    )
    assert np.allclose(
        probe.score(probeworks.load_model(model_folder), texts), own.table("predictions").score, atol=1e-3
    )
    with pytest.raises(StudyError, match="another name"):
        probe.score(probeworks.load_model(tiny.save(tiny.network(seed=1), "another")), texts)


def test_new_files_are_read_anew(served, model_folder):
    settings = served(probe={"baselines": []})
    lines = probeworks.tokens(settings)
    vectors = pooled(lines, states(model_folder, lines), 2)
    write(a=index(lines) | {name: own.bfloat16() for name, own in vectors.items()})
    done = tiny.Finished(settings)
    assert (done.verdict("readable").verdict, done.facts("models/tiny-gpt2/tokenise")["dtype"]) == ("pass", "bfloat16")
    assert not tiny.Finished(settings).ran
    noise = torch.Generator().manual_seed(0)
    write(a=index(lines) | {name: torch.randn(own.shape, generator=noise) for name, own in vectors.items()})
    assert tiny.Finished(settings).verdict("readable").verdict != "pass"


def test_token_labels_take_each_tokens_own_vector(study, served, model_folder):
    changes = {"data": {"level": "token"}, "stages": [], "probe": ALIKE | {"prefixes": []}}
    as_documented(model_folder, served(**changes))
    own, done = tiny.Finished(study(name="own", **changes)), tiny.Finished(served(**changes))
    assert np.allclose(done.table("predictions").score, own.table("predictions").score, atol=1e-3)


def test_chats_find_their_prompts_in_the_same_sequences(study, served, model_folder):
    table = tiny.reviews().assign(question=list(tiny.reviews(seed=1).text))
    table.to_csv("reviews.csv", index=False)
    data = {"chat": {"user": "{question}", "assistant": "{text}"}, "read": "assistant"}
    probe = {"layers": [1, 2], "baselines": ["prompt_only"], "prefixes": [], "position_rows": 100}
    changes = {"data": data, "stages": [], "probe": probe}
    as_documented(model_folder, served(**changes))
    own, done = tiny.Finished(study(name="own", **changes)), tiny.Finished(served(**changes))
    assert len(done.table("metrics", subject="prompt_only"))
    assert len(done.table("positions"))
    assert max(tiny.table_differences(done.root, own.root).values()) < 1e-3


def without(name):
    return lambda tensors: {key: own for key, own in tensors.items() if key != name}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t | {"token_ids": t["token_ids"].roll(-1)}, r"reviews.csv.*no sequence begins with"),
        (lambda t: t | {"read": torch.ones_like(t["read"])}, "pooled over other positions"),
        (without("layer_2.mean"), "no layer_2 or layer_2.mean"),
        (without("read"), "needs read"),
        (without("lengths"), "one for each sequence"),
        (without("token_ids"), "must hold token_ids"),
        (lambda t: t | {"lengths": t["lengths"] + 1}, "lengths must be"),
        (lambda t: t | {"token_ids": t["token_ids"][None]}, "one row of integers"),
        (lambda t: t | {"hidden_states": torch.ones(3)}, "Vectors are named"),
        (lambda t: t | {"layer_4.last": t["layer_2.last"].clone()}, "layers 0 to 3"),
        (lambda t: t | {"layer_2.last": t["layer_2.last"][:, :8].clone()}, "of width 32"),
        (lambda t: t | {"layer_2.last": t["layer_2.last"].to(torch.int8)}, "Save floats"),
        (lambda t: t | {"layer_2.last": t["layer_2.last"] / 0}, "NaN or infinity"),
    ],
)
def test_files_that_do_not_fit_are_refused(served, spoil, message):
    lines = probeworks.tokens(served())
    write(a=spoil(index(lines) | {f"layer_2.{pooling}": torch.ones(len(lines), 32) for pooling in ("last", "mean")}))
    with pytest.raises(StudyError, match=message):
        tiny.Finished(served()) if "NaN" in message else probeworks.check(served())


def test_missing_and_cut_files_are_refused(served):
    with pytest.raises(StudyError, match=r"no \.safetensors file at dump"):
        probeworks.check(served())
    write(a={"token_ids": torch.ones(4, dtype=torch.long), "layer_1": torch.ones(4, 32)})
    Path("dump/a.safetensors").write_bytes(Path("dump/a.safetensors").read_bytes()[:-9])
    with pytest.raises(StudyError, match="cannot be read as safetensors"):
        probeworks.check(served())


@pytest.mark.parametrize(
    "changes",
    [
        {"stages": ["heads"]},
        {"probe": {"baselines": ["logprob"]}},
        {"probe": {"prefixes": [0.5]}},
        {"probe": {"sites": ["mlp"]}},
        {"models": [{"name": "a", "activations": "dump"}, "b"]},
        {"models": [{"name": "a", "activations": "dump", "adapter": "lora"}]},
    ],
)
def test_what_needs_the_model_is_refused(served, changes):
    with pytest.raises(StudyError, match="activations"):
        parse_study(tiny.merge(served(), changes))
