"""Every fast path against a plain, unbatched transformers pass, and the known traps in models."""

import copy
import itertools

import peft
import pytest
import tiny
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

import probeworks
from probeworks.common.errors import StudyError
from probeworks.model.example import Continuation, Example
from probeworks.model.extract import activations
from probeworks.model.forward import checkpoint, forward
from probeworks.model.kernels import use_fast_kernels
from probeworks.model.layout import lay_out
from probeworks.model.outputs import Requests, choice_log_probs
from probeworks.model.passes import gather
from probeworks.model.sites import SURPRISAL, Site

TEXTS = [*tiny.reviews(40).text, "the film", "the film", "the film was superb", "the <s> film 🙂"]
TOKENIZER = tiny.tokenizer()


def plain_layers(network, ids):
    """[token, layer, width] from `output_hidden_states`, with the last layer taken before the final norm."""
    blocks = max((m for m in network.modules() if isinstance(m, torch.nn.ModuleList)), key=lambda m: len(str(m)))
    last = []
    with (
        blocks[-1].register_forward_hook(lambda m, a, out: last.append(out[0] if isinstance(out, tuple) else out)),
        torch.no_grad(),
    ):
        hidden = network(torch.tensor([ids]), output_hidden_states=True).hidden_states
    return torch.stack([*hidden[:-1], last[0]], dim=2)[0]


def ids_of(text):
    return [0, *TOKENIZER.encode(text, add_special_tokens=False, split_special_tokens=True)]


def worst_error(found, expected):
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_batched_equals_unbatched_at_every_layer(family):
    network = tiny.network(family)
    expected = [plain_layers(network, ids_of(text))[1:] for text in TEXTS]
    model = probeworks.load_model(network, TOKENIZER)
    assert model.packs == (family != "bloom")
    assert model.skips
    assert worst_error(torch.cat(probeworks.extract(model, TEXTS, pooling="none")), torch.cat(expected)) < 1e-4
    for pooling, pool in {"last": lambda t: t[-1], "mean": lambda t: t.mean(0), "max": lambda t: t.amax(0)}.items():
        found = probeworks.extract(model, TEXTS, pooling=pooling)
        assert worst_error(found, torch.stack([pool(tokens) for tokens in expected])) < 1e-4
    early = probeworks.extract(model, TEXTS, layers=[2, 1])
    assert worst_error(early, torch.stack([tokens[-1, [2, 1]] for tokens in expected])) < 1e-4


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("packed", [True, False])
def test_answers_of_several_tokens_have_their_plain_likelihood(family, packed):
    model = probeworks.load_model(tiny.network(family), TOKENIZER)
    model.packs &= packed
    answers = ((7, 8, 9), (7, 11), (12,))
    examples = [
        Example(ids := tuple(ids_of(t)), tuple(range(1, len(ids))), continuation=Continuation((5,), answers, 0))
        for t in TEXTS[:5]
    ]

    def work(batch):
        requests = Requests(batch)
        asked = requests.answers()
        trace = forward(model, batch, predict=requests.slots, start=checkpoint(model, batch, 1))
        return {"found": asked.log_likelihood(trace.log_probs).view(-1, 3)}

    found = gather(model, examples, work, continued=True)["found"]
    for (row, example), (column, answer) in itertools.product(enumerate(examples), enumerate(answers)):
        log_probs = model.network(torch.tensor([[*example.ids, 5, *answer]])).logits[0].log_softmax(-1)
        expected = sum(log_probs[len(example.ids) + i, token].item() for i, token in enumerate(answer))
        assert found[row, column] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("answers", [((12,), (7,)), ((7, 8), (12,))])
def test_a_choice_from_the_answers_logits_alone_has_its_plain_value_and_gradient(family, answers):
    network, ids = tiny.network(family), tuple(ids_of(TEXTS[0]))
    model = probeworks.load_model(network)
    [batch] = lay_out(model, [Example(ids, (1,), continuation=Continuation((5,), answers, 0))], continued=True)
    requests = Requests(batch)
    asked = requests.answers()
    assert (requests.among is None) == (len(answers[0]) > 1)
    trace = forward(model, batch, predict=requests.slots, among=requests.among)
    found = choice_log_probs(asked, trace.log_probs, batch)[0]

    def likelihood(answer):
        log_probs = network(torch.tensor([[*ids, 5, *answer]])).logits[0, len(ids) :].log_softmax(-1)
        return sum(log_probs[i, token] for i, token in enumerate(answer))

    expected = torch.stack([likelihood(answer) for answer in answers]).log_softmax(-1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    early = list(network.get_submodule(model.blocks[0].projection).parameters())[:1]
    gradients = [torch.autograd.grad(choices[0] - choices[1], early)[0].flatten() for choices in (found, expected)]
    assert worst_error(*gradients) < 1e-3


def test_surprisal_from_the_pass_that_reads_the_layers_equals_plain_log_probabilities():
    network, surprisal = tiny.network(), Site(3, SURPRISAL)
    examples = [Example(ids := tuple(ids_of(text)), tuple(range(1, len(ids)))) for text in TEXTS]
    wanted = [(Site(1), "mean"), (Site(3), "last"), (surprisal, "none"), (surprisal, "mean")]
    for batch, found in activations(probeworks.load_model(network), examples, wanted):
        rows = [torch.tensor([example.ids]) for example in batch.examples]
        expected = torch.cat([cross_entropy(network(ids).logits[0, :-1], ids[0, 1:], reduction="none") for ids in rows])
        torch.testing.assert_close(found[surprisal, "none"][:, 0], expected, atol=1e-4, rtol=1e-4)
        means = torch.stack([part.mean() for part in expected.split(batch.counts.tolist())])
        torch.testing.assert_close(found[surprisal, "mean"][:, 0], means, atol=1e-4, rtol=1e-4)
        last = torch.stack([plain_layers(network, example.ids)[-1, 3] for example in batch.examples])
        assert worst_error(found[Site(3), "last"], last) < 1e-4


def test_unshared_examples_share_only_what_comes_before_their_first_read_token():
    examples = [Example((0, 4, 5, 6, 7), (2, 3))] * 2
    [batch] = lay_out(probeworks.load_model(tiny.network()), examples, share=False, width=16)
    assert [paths[0].tolist() for paths in batch.paths] == [[0, 1, 2, 3, 4], [0, 1, 5, 6, 7]]


EAGER = probeworks.load_model(tiny.network("llama", attn_implementation="eager"))


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7), min_size=1, max_size=9),
    st.sampled_from([0, 4, 7, 16]),
    st.booleans(),
)
def test_any_layout_equals_separate_rows_even_under_eager_attention(sequences, width, share):
    examples = [Example(tuple(ids), tuple(range(len(ids)))) for ids in sequences]
    seen = []
    for batch in lay_out(EAGER, examples, width=width, share=share, tokens=20):
        values = forward(EAGER, batch, read=[Site(3)]).values[Site(3)].detach()
        for index, paths in zip(batch.indices, batch.paths, strict=True):
            assert worst_error(values[paths[0]], plain_layers(EAGER.network, sequences[index])[:, 3]) < 1e-4
        seen += batch.indices
    assert sorted(seen) == list(range(len(examples)))


def test_a_shared_prefix_is_computed_once_and_nothing_past_the_deepest_layer_runs():
    model, calls = probeworks.load_model(tiny.network()), []
    for name in ("transformer.h.0", "transformer.h.1", "lm_head"):
        model.network.get_submodule(name).register_forward_hook(
            lambda m, a, o, n=name: calls.append((n, a[0].shape[:2].numel()))
        )
    probeworks.extract(model, [[*range(30), last] for last in range(20)], layers=[1])
    assert calls == [("transformer.h.0", 30 + 20)]


def test_the_last_layer_comes_before_the_final_norm():
    network = tiny.network()
    found = probeworks.extract(probeworks.load_model(network), [[3, 4, 5]], layers=[-1])[0, 0]
    after_norm = network(torch.tensor([[3, 4, 5]]), output_hidden_states=True).hidden_states[-1][0, -1]
    assert not torch.allclose(found, after_norm, atol=1e-2)
    assert torch.allclose(network.transformer.ln_f(found), after_norm, atol=1e-5)


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gemma2", "opt", "bloom", "mixtral"])
def test_attention_and_mlp_outputs_add_up_to_the_next_layer(family):
    model = probeworks.load_model(tiny.network(family), TOKENIZER)
    stream, attention, mlp = (probeworks.extract(model, TEXTS, site=site) for site in ("residual", "attention", "mlp"))
    assert worst_error(stream[:, :-1] + attention + mlp, stream[:, 1:]) < 1e-4


def test_a_module_path_is_a_site():
    model = probeworks.load_model(tiny.network(), TOKENIZER)
    found = probeworks.extract(model, TEXTS, layers=[1, "transformer.h.1.ln_1"])
    assert torch.allclose(model.network.transformer.h[1].ln_1(found[:, 0]), found[:, 1], atol=1e-5)
    with pytest.raises(StudyError, match="neither a layer nor a module"):
        probeworks.extract(model, TEXTS, layers=["transformer.h.9"])
    with pytest.raises(StudyError, match="layers 0 to 3"):
        probeworks.extract(model, TEXTS, layers=[4])


def test_the_pad_id_inside_a_text_is_read_like_any_other():
    model, rows = probeworks.load_model(tiny.network()), [[0, 9, 0, 0], [0, 9]]
    expected = torch.stack([plain_layers(model.network, ids).mean(0) for ids in rows])
    assert worst_error(probeworks.extract(model, rows, pooling="mean"), expected) < 1e-4


@pytest.mark.parametrize("saved_as", [torch.float16, torch.bfloat16])
def test_a_half_precision_checkpoint_runs_in_float32_on_a_cpu(saved_as):
    folder = tiny.save(tiny.network().to(saved_as), "half")
    full, half = probeworks.load_model(folder), probeworks.load_model(folder, dtype="bfloat16")
    assert (full.dtype, half.dtype) == (torch.float32, torch.bfloat16)
    assert full.identity == half.identity
    assert worst_error(probeworks.extract(half, TEXTS), probeworks.extract(full, TEXTS)) < 0.1


@pytest.mark.parametrize("onednn", {False, torch.backends.mkldnn.is_available()})
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_fast_kernels_give_the_stock_values_and_gradients(family, onednn, monkeypatch):
    monkeypatch.setattr("probeworks.model.kernels.prefers_onednn", lambda *_: onednn)
    stock = tiny.network(family)
    fast, found = probeworks.load_model(tiny.save(stock, "saved")).network, []
    for network in (stock, fast):
        inputs = torch.randn(2, 9, 32, generator=torch.Generator().manual_seed(0)).requires_grad_()
        logits, one_token = (network(inputs_embeds=given).logits for given in (inputs, inputs[:1, :1].detach()))
        found.append((logits.detach(), one_token.detach(), *torch.autograd.grad(logits.sin().sum(), inputs)))
    assert "forward" in vars(fast.lm_head)
    assert max(map(worst_error, *found, strict=True)) < 1e-4


def test_the_fast_gelu_has_torchs_value_and_slope_far_into_both_tails():
    network = torch.nn.Sequential(transformers.activations.NewGELUActivation())
    use_fast_kernels(network)
    inputs = torch.cat([torch.linspace(-12, 12, 2001), torch.tensor([-3e4, -100, 100, 3e4])]).requires_grad_()
    found, expected = network(inputs), torch.nn.functional.gelu(inputs.double(), approximate="tanh")
    torch.testing.assert_close(found, expected.float(), atol=1e-6, rtol=1e-5)
    slopes = [torch.autograd.grad(values.sum(), inputs)[0] for values in (found, expected)]
    torch.testing.assert_close(*slopes, atol=1e-5, rtol=1e-5)


def test_dropout_is_off_and_a_peft_model_is_unwrapped():
    base = tiny.network("llama")
    wrapped = peft.get_peft_model(
        copy.deepcopy(base), peft.LoraConfig(target_modules="all-linear", lora_dropout=0.5, init_lora_weights=False)
    )
    found = probeworks.extract(probeworks.load_model(wrapped.train(), TOKENIZER), TEXTS)
    wrapped.save_pretrained("adapter")
    merged = probeworks.load_model(tiny.save(base, "base"), adapter="adapter")
    assert worst_error(found, probeworks.extract(merged, TEXTS)) < 1e-4
    assert worst_error(found, probeworks.extract(probeworks.load_model("base"), TEXTS)) > 1e-2


def test_a_model_spread_by_device_map_gives_the_same_values(model_folder):
    spread = probeworks.load_model(model_folder, device_map="auto")
    assert torch.allclose(
        probeworks.extract(spread, TEXTS), probeworks.extract(probeworks.load_model(model_folder), TEXTS)
    )


def test_batches_shrink_when_memory_runs_out():
    model = probeworks.load_model(tiny.network(), TOKENIZER)
    texts = list(tiny.reviews(200).text)
    expected = probeworks.extract(model, texts)

    def small_device(_, arguments):
        if arguments[0].shape[:2].numel() > 256:
            raise torch.OutOfMemoryError

    model.network.transformer.h[1].register_forward_pre_hook(small_device)
    assert worst_error(probeworks.extract(model, texts), expected) < 1e-4
    assert model.tokens_per_batch == 192


def test_unsupported_models_say_why(tmp_path):
    small = {
        "vocab_size": 64,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    transformers.BertForMaskedLM(transformers.BertConfig(**small, initializer_range=0.5)).save_pretrained("bert")
    transformers.T5Model(
        transformers.T5Config(vocab_size=8, d_model=8, d_ff=8, num_layers=1, num_heads=1)
    ).save_pretrained("t5")
    (tmp_path / "pickled").mkdir()
    (tmp_path / "pickled" / "pytorch_model.bin").touch()
    tiny.save(tiny.network(), "remote")
    (tmp_path / "remote" / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "remote" / "own.py").write_text("open('ran', 'w')")
    for name, reason in {
        "bert": "not causal",
        "t5": "causal language model",
        "pickled": "safetensors",
        "remote": "trust_remote_code",
    }.items():
        with pytest.raises(StudyError, match=reason):
            probeworks.load_model(name)
    assert not (tmp_path / "ran").exists()


def test_activations_that_are_not_finite_are_an_error():
    model = probeworks.load_model(tiny.network())
    model.network.transformer.wte.weight.data[20] = torch.nan
    with pytest.raises(StudyError, match="not finite"):
        probeworks.extract(model, [[1, 20]])


@pytest.mark.parametrize("onednn", {False, torch.backends.mkldnn.is_available()})
def test_the_fast_kernels_give_the_stock_second_derivatives(onednn, monkeypatch):
    monkeypatch.setattr("probeworks.model.kernels.prefers_onednn", lambda *_: onednn)
    stock, found = tiny.network().requires_grad_(False), []
    for network in (stock, probeworks.load_model(tiny.save(stock, "saved")).network):
        inputs = torch.randn(2, 9, 32, generator=torch.Generator().manual_seed(0)).requires_grad_()
        (slope,) = torch.autograd.grad(network.transformer.h[0].mlp(inputs).sin().sum(), inputs, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), inputs)[0])
    assert worst_error(*found) < 1e-4


def test_steps_that_extend_one_another_share_their_slots_though_each_reads_its_own_tokens():
    model, ids = probeworks.load_model(tiny.network("llama"), tiny.tokenizer()), tuple(range(3, 43))
    steps = [Example(ids[:end], tuple(range(end - 10, end))) for end in (20, 30, 40)]
    [(batch, pooled)] = activations(model, steps, [(Site(2), "mean")])
    whole = model.network(torch.tensor([ids]), output_hidden_states=True).hidden_states[2][0]
    assert batch.shape.numel() == len(ids)
    torch.testing.assert_close(
        pooled[Site(2), "mean"], torch.stack([whole[list(e.read)].mean(0) for e in batch.examples])
    )
