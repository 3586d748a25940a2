"""A saved probe on new input, and on a model that someone else is using too."""

import copy
import io
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import tiny
import torch
import transformers

import probeworks
from probeworks.common.errors import StudyError
from probeworks.frontend.cli import main

TEXTS = ["the film was superb, and warm", "a dreary plot", "the cast was bold"]
QUICK = {"stages": [], "behaviour": None, "probe": {"layers": [2], "baselines": [], "position_rows": 0}}
LORA = {"target_modules": ["c_attn"], "fan_in_fan_out": True, "init_lora_weights": False, "lora_dropout": 0.5}


@pytest.fixture
def probe(whole):
    return probeworks.load_probe(whole.root / "probes" / "tiny-gpt2")


@pytest.fixture
def model(model_folder):
    return probeworks.load_model(model_folder)


def trained(study, **changes):
    done = tiny.Finished(study(**QUICK | changes))
    return probeworks.load_probe(next((done.root / "probes").iterdir()))


def test_score_returns_the_files_own_columns_beside_its_scores(whole, probe, model, model_folder, capfd):
    table = pd.DataFrame({"=id": ["007", "1234567.8912", "=1+1"], "Text": TEXTS, "score": ["4", "1", ""]})
    Path("new.csv").write_text("Export\n\n" + table.to_csv(index=False, sep=";").replace("\n1234", "\n;;\n1234"))
    scored = probeworks.score(probe, "new.csv", model=model)
    assert list(scored) == ["=id", "Text", "input_score", "row", "score", "flagged"]
    assert scored.iloc[:, :3].to_numpy().tolist() == table.to_numpy().tolist()
    assert scored.score.to_numpy() == pytest.approx(probe.score(model, TEXTS), abs=1e-5)
    assert main(["score", str(whole.root / "probes" / "tiny-gpt2"), "new.csv", "--model", model_folder]) == 0
    written = pd.read_csv(io.StringIO(capfd.readouterr().out), dtype=str)
    assert list(written["'=id"]) == ["007", "1234567.8912", "'=1+1"]


def test_score_takes_a_dataframe_and_keeps_its_index_and_types(probe, model):
    table = pd.DataFrame({"when": pd.date_range("2026", periods=3), "text": TEXTS}, index=[7, 7, 2])
    scored = probeworks.score(probe, table, model=model)
    pd.testing.assert_frame_equal(scored[["when", "text"]], table)
    assert scored.score.to_numpy() == pytest.approx(probe.score(model, table.text), abs=1e-5)
    with pytest.raises(StudyError, match=r"row 2, column 'text'.*no text"):
        probeworks.score(probe, table.assign(text=["a", None, "b"]), model=model)


@pytest.mark.parametrize("content", ["text\n" + "\n".join(TEXTS), "text;n\n" + "".join(f"{t};1,5\n" for t in TEXTS)])
def test_score_reads_a_spreadsheets_file_whose_commas_are_text(probe, model, content):
    Path("new.csv").write_text(content)
    assert list(probeworks.score(probe, "new.csv", model=model).text) == TEXTS


@pytest.mark.parametrize("saved_as", ["cp1251", "utf-8"])
def test_score_remembers_the_studys_encoding_and_still_reads_utf8(study, model, saved_as):
    tiny.reviews().assign(text=lambda table: table.text + " кино").to_csv("reviews.csv", index=False, encoding="cp1251")
    probe = trained(study, data={"encoding": "cp1251"})
    Path("new.csv").write_bytes("text\nthe film was a хороший фильм\n".encode(saved_as))
    assert list(probeworks.score(probe, "new.csv", model=model).text) == ["the film was a хороший фильм"]


def test_a_series_is_its_texts_and_a_dataframe_is_refused_by_name(probe, model):
    table = pd.DataFrame({"text": TEXTS, "label": 1}, index=[5, 3, 9])
    assert torch.equal(probeworks.extract(model, table.text), probeworks.extract(model, TEXTS))
    for call in (probeworks.extract, probe.score):
        with pytest.raises(StudyError, match="DataFrame with 'text', 'label'"):
            call(model, table)


def write_chats(*opening):
    chats = [[*opening, {"role": "user", "content": text}] for text in tiny.reviews().text]
    tiny.reviews().assign(text=chats).to_json("chats.jsonl", orient="records", lines=True)
    return {"path": "chats.jsonl"}


def test_a_probe_of_single_turns_puts_a_bare_text_through_the_template(study, model):
    probe, chat = trained(study, data=write_chats()), [{"role": "user", "content": TEXTS[0]}]
    expected = probe.score(model, [chat])
    assert probe.score(model, chat) == probe.score(model, TEXTS[0]) == expected
    assert probeworks.score(probe, pd.DataFrame({"text": TEXTS[:1]}), model=model).score.item() == expected
    live = [token.pooled for token in probeworks.stream(model, probe, TEXTS[0], 1) if not token.generated]
    assert live[-1] == pytest.approx(expected[0], abs=1e-4)
    model.tokenizer.chat_template = tiny.CHAT_TEMPLATE.replace("\n", " ")
    with pytest.raises(StudyError, match="chat template"):
        probe.score(model, chat)


def test_a_bare_text_is_refused_where_its_place_in_the_trained_form_is_a_guess(study, model):
    probe = trained(study, data=write_chats({"role": "system", "content": "Be bold."}))
    with pytest.raises(StudyError, match="trained on chats with the turns 'system', 'user'"):
        probe.score(model, TEXTS)
    probe = trained(study, data={"template": "Review: {text}\nVerdict:"})
    assert len(probe.score(model, "Review: a plot\nVerdict:")) == 1
    with pytest.raises(StudyError, match="Fill in 'Review"):
        probe.score(model, "a plot")


def test_an_adapter_attached_at_any_time_changes_the_models_identity(probe, model_folder):
    network = transformers.AutoModelForCausalLM.from_pretrained(model_folder)
    model = probeworks.load_model(network)
    expected = probe.score(model, TEXTS)
    wrapped = peft.get_peft_model(network, peft.LoraConfig(**LORA))
    with pytest.raises(StudyError, match="weights are different"):
        probe.score(model, TEXTS)
    with wrapped.disable_adapter():
        assert probe.score(model, TEXTS) == pytest.approx(expected)
    wrapped.save_pretrained("adapter")
    assert model.identity == probeworks.load_model(model_folder, adapter="adapter").identity
    wrapped.merge_and_unload()
    with pytest.raises(StudyError, match="weights are different"):
        probe.score(model, TEXTS)


def test_a_change_to_the_weights_is_refused_wherever_it_can_reach_the_probe(probe, model_folder):
    def after_changing(name):
        model = probeworks.load_model(model_folder)
        before = probe.score(model, TEXTS)
        model.network.transformer.get_parameter(name).data += 1
        return probe.score(model, TEXTS) - before

    assert not after_changing(f"h.{probe.site.layer}.mlp.c_fc.weight").any()
    for name in (f"h.{probe.site.layer - 1}.mlp.c_proj.bias", "wpe.weight"):
        with pytest.raises(StudyError, match="weights are different"):
            after_changing(name)


@pytest.mark.parametrize(
    "config",
    [
        peft.IA3Config(target_modules=["c_attn"], feedforward_modules=[], fan_in_fan_out=True, init_ia3_weights=False),
        peft.LoraConfig(**LORA, use_dora=True),
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    ],
    ids=["ia3", "dora", "prompt"],
)
def test_other_kinds_of_adapter_are_not_taken_for_the_base_model(probe, config):
    with pytest.raises(StudyError, match=r"weights are different|virtual tokens"):
        probe.score(probeworks.load_model(peft.get_peft_model(tiny.network(), config), tiny.tokenizer()), TEXTS)


def test_what_cannot_be_applied_to_a_model_in_memory_is_refused(model):
    with pytest.raises(StudyError, match="'adapter' cannot be applied"):
        probeworks.load_model(model, adapter="adapter")


def test_dropout_is_off_while_scoring_and_back_on_afterwards(probe, model):
    expected = probe.score(model, TEXTS)
    model.network.train()
    assert (probe.score(model, TEXTS) == expected).all()
    assert all(module.training for module in model.network.modules())


def test_another_tokenizer_is_refused_and_an_added_pad_is_not(probe, model, model_folder, monkeypatch):
    padded = tiny.tokenizer()
    padded.add_special_tokens({"pad_token": "<pad>"})
    assert probe.score(probeworks.load_model(tiny.network(), padded), TEXTS) == pytest.approx(
        probe.score(model, TEXTS), abs=1e-4
    )
    monkeypatch.setattr(tiny, "GOOD", ["other", "words"])
    with pytest.raises(StudyError, match="differs in its vocabulary"):
        probe.score(probeworks.load_model(tiny.network(), tiny.tokenizer()), TEXTS)
    for given in (model_folder, model.network):
        with pytest.raises(StudyError, match="not this model's"):
            probeworks.load_model(given, tiny.tokenizer())


def test_threads_that_share_a_model_each_get_their_own_scores(probe, model):
    batches = [list(tiny.reviews(4, seed).text) for seed in range(40)]
    expected = [probe.score(model, batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda batch: probe.score(model, batch), batches))
    assert np.array_equal(found, expected)


def test_a_plain_pass_in_another_thread_is_not_disturbed_by_scoring(probe, model):
    ids, found = torch.arange(12).view(2, 6), []
    expected, scores = copy.deepcopy(model.network(ids).logits), probe.score(model, TEXTS)

    def meanwhile(*_):
        if threading.current_thread() is threading.main_thread():
            with ThreadPoolExecutor(1) as pool:
                found.append(pool.submit(model.network, ids).result().logits)

    model.network.transformer.drop.register_forward_hook(meanwhile)
    assert (probe.score(model, TEXTS) == scores).all()
    assert torch.equal(found[0], expected)


GROWTH = """
import psutil, probeworks
from probeworks.model import kernels
kernels.prefers_onednn = lambda *_: True
model = probeworks.load_model("wide")
used = []
for length in [*range(255, 215, -1), *range(1, 200)]:
    probeworks.extract(model, [list(range(length))], pooling="mean")
    used.append(psutil.Process().memory_info().rss)
print(used[-1] - used[39])
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
def test_calls_of_ever_new_lengths_do_not_pile_up_memory():
    tiny.save(tiny.network(hidden_size=256, num_hidden_layers=1), "wide")
    done = subprocess.run([sys.executable, "-c", GROWTH], capture_output=True, text=True, check=True)
    assert int(done.stdout) < 30e6
