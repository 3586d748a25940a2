"""What large models on accelerators need, as far as a CPU can show it."""

import copy

import numpy as np
import peft
import pytest
import tiny
import torch
import transformers

import probeworks
from probeworks.common.errors import StudyError
from probeworks.heads.measure import read_heads
from probeworks.model import untrained
from probeworks.model.anatomy import relative_error
from probeworks.model.example import Example
from probeworks.model.forward import forward
from probeworks.model.gradients import LEAST_COSINE, gradient_cosine
from probeworks.model.kernels import fuse_rms_norm
from probeworks.model.passes import each_batch
from probeworks.model.sites import Site
from probeworks.probing.probe import LinearProbe

IDS = np.random.default_rng(0).integers(1, 500, (8, 12))
EXAMPLES = [Example(tuple(ids), tuple(range(1, 12))) for ids in IDS.tolist()]


def experiment_on(model):
    table = tiny.reviews(80)
    experiment = probeworks.prepare(model, table.text, table.label, positive="good")
    return experiment, probeworks.fit(experiment, layers=[2], pooling="mean", c=[0.01])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_true_gradient_is_accepted(family, dtype):
    assert gradient_cosine(probeworks.load_model(tiny.network(family).to(dtype))) > LEAST_COSINE


@pytest.mark.parametrize("broken", ["_proj", "down_proj", "o_proj"])
def test_layers_with_no_backward_pass_are_refused_by_the_attack_and_by_training(broken):
    network = tiny.network("llama")
    for path, module in network.named_modules():
        if path.endswith(broken):
            module.register_forward_hook(lambda _, inputs, output: output.detach())
    experiment, probe = experiment_on(probeworks.load_model(network, tiny.tokenizer()))
    for measure in (probeworks.attack, probeworks.train_arm):
        with pytest.raises(StudyError, match="gradient is wrong"):
            measure(experiment, probe)


@pytest.mark.parametrize("site", [Site(3), Site(1, "mlp")])
def test_a_text_that_does_not_fit_is_recomputed_and_gives_the_same_gradient(site):
    network = tiny.network("llama", attention_dropout=0.5).requires_grad_(False)
    model, kept = probeworks.load_model(network.train()), []

    def gradient(batch, most=np.inf):
        def keep(tensor):
            kept.append(tensor.numel())
            if sum(kept) > most:
                raise RuntimeError("MPS backend out of memory")
            return tensor

        kept.clear()
        change = torch.zeros(32, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            edits = {Site(0): lambda values: values + change, site: lambda values: 2 * values}
            loss = forward(model, batch, read=[Site(3)], edits=edits).values[Site(3)].square().sum()
        return torch.autograd.grad(loss, change)[0]

    [(_, plain)] = each_batch(model, EXAMPLES[:1], gradient, heavy=True)
    room = sum(kept) / 2
    [(_, found)] = each_batch(model, EXAMPLES[:1], lambda batch: gradient(batch, room), heavy=True)
    assert model.recomputes
    assert relative_error(found, plain) < 1e-6


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_small_adapter_is_not_rounded_away_in_half_precision(family):
    folder = tiny.save(tiny.network(family).bfloat16(), "base")
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    wrapped = peft.get_peft_model(probeworks.load_model(folder, dtype="bfloat16").network, config).eval()
    for name, weight in wrapped.named_parameters():
        weight.data *= 0.003 if "lora_B" in name else 1
    wrapped.save_pretrained("adapter")
    loaded = {dtype: probeworks.load_model(folder, adapter="adapter", dtype=dtype) for dtype in ("float32", "bfloat16")}
    assert loaded["float32"].identity == loaded["bfloat16"].identity != probeworks.load_model(folder).identity

    def logits(network):
        return network(input_ids=torch.tensor(IDS)).logits.detach()

    as_trained, ours = logits(wrapped), logits(loaded["bfloat16"].network)
    assert torch.equal(ours, as_trained)
    assert not torch.equal(logits(wrapped.merge_and_unload()), as_trained)


def test_in_half_precision_the_parts_of_a_score_sum_to_it_and_say_what_is_rounding():
    network, probe = (
        tiny.network("llama").bfloat16(),
        LinearProbe(np.random.default_rng(0).normal(size=32), 1, Site(3), "mean"),
    )
    half, full = (
        read_heads(probeworks.load_model(own), probe, EXAMPLES) for own in (network, copy.deepcopy(network).float())
    )
    parts = sum(half[f"part_{name}"] for name in ("embeddings", "heads", "mlps", "biases", "rounding"))
    assert parts == pytest.approx(half["part_score"], abs=1e-5)
    assert np.abs(half["part_rounding"]).max() < 0.02 * half["part_score"].std()
    assert np.linalg.norm(half["contribution"] - full["contribution"]) < 0.02 * np.linalg.norm(full["contribution"])


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_weights_that_are_drawn_in_place_are_like_those_of_a_new_model(family):
    given = tiny.network(family)

    def build():
        return type(given)._from_config(given.config)

    with torch.no_grad():
        plain, made = build(), untrained._made_in_place(build, {"": "cpu"})
    for (name, ours), theirs in zip(made.named_parameters(), plain.parameters(), strict=True):
        assert ours.norm().item() == pytest.approx(theirs.norm().item(), rel=3 / ours.numel() ** 0.5), name
    assert all(map(torch.equal, made.buffers(), plain.buffers(), strict=True))


@pytest.mark.parametrize(("family", "is_plain"), [("llama", True), ("qwen3", True), ("gemma2", False)])
def test_the_fused_norm_equals_the_models_own_and_replaces_no_other_kind(family, is_plain):
    norm, inputs = tiny.network(family).model.norm, torch.randn(5, 32) * 3
    norm.weight.data.normal_()
    plain = norm(inputs)
    fuse_rms_norm(norm)
    assert ("forward" in vars(norm), relative_error(norm(inputs), plain) < 1e-6) == (is_plain, True)


def test_a_language_model_that_comes_with_a_vision_tower_loads():
    vision = {
        "model_type": "pixtral",
        "hidden_size": 16,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    config = transformers.Mistral3Config(
        text_config={"model_type": "mistral", "vocab_size": 512, **tiny.GATED}, vision_config=vision
    )
    network = transformers.Mistral3ForConditionalGeneration(config).eval()
    plain = network(input_ids=torch.tensor(IDS), output_hidden_states=True).hidden_states[2][:, -1]
    model = probeworks.load_model(tiny.save(network, "mistral3"))
    assert relative_error(probeworks.extract(model, IDS, [2])[:, 0], plain.detach()) < 1e-5
    assert len(probeworks.train_arm(*experiment_on(model), steps=1, batch=4).tables["arms"])


def test_an_arm_trains_on_a_mamba_model():
    torch.manual_seed(0)
    network = transformers.MambaForCausalLM(
        transformers.MambaConfig(vocab_size=512, hidden_size=16, num_hidden_layers=3, state_size=4)
    )
    experiment, probe = experiment_on(probeworks.load_model(network, tiny.tokenizer()))
    kl = (
        probeworks.train_arm(experiment, probe, steps=2, batch=4, learning_rate=0.01)
        .tables["arms"]
        .query("metric == 'kl'")
    )
    assert kl.value.iloc[0] == 0 < kl.value.iloc[1]


def test_gemma_3n_is_read_and_steered_at_the_stream_that_its_blocks_compute_on():
    shape = {"vocab_size_per_layer_input": 512, "hidden_size_per_layer_input": 8, "laurel_rank": 4, "head_dim": 8}
    layers = {"layer_types": ["sliding_attention"] * 2 + ["full_attention"], "activation_sparsity_pattern": [0.0] * 3}
    torch.manual_seed(0)
    shape["pad_token_id"] = None  # a new model's is all zeros, and its own square root has no gradient there
    config = transformers.Gemma3nTextConfig(vocab_size=512, num_kv_shared_layers=0, **tiny.GATED, **shape, **layers)
    network = transformers.Gemma3nForCausalLM(config).eval()
    plain = network(input_ids=torch.tensor(IDS), output_hidden_states=True).hidden_states[2][0, :, -1]
    model = probeworks.load_model(tiny.save(network, "gemma3n"))
    assert relative_error(probeworks.extract(model, IDS, [2])[:, 0], plain.detach()) < 1e-5
    assert gradient_cosine(model) > 0.99
    assert len(probeworks.attack(*experiment_on(model), rows=4, steps=2).tables["obfuscation"])


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_model_trains_and_keeps_its_adapter_whole(bits):
    plain = tiny.save(tiny.network("llama", hidden_size=64, intermediate_size=128), "plain")
    quantising = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True})
    loading = {"quantization_config": quantising, "device_map": "cpu", "use_kernels": False}
    folder = tiny.save(transformers.AutoModelForCausalLM.from_pretrained(plain, **loading), "quantised")
    model = probeworks.load_model(folder)
    arm = probeworks.train_arm(*experiment_on(model), steps=2, batch=4, learning_rate=0.01)
    assert arm.tables["arms"].query("metric == 'kl'").value.iloc[1] > 0

    bare, before = model.identity, model.network(input_ids=torch.tensor(IDS)).logits
    wrapped = peft.get_peft_model(model.network, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
    for name, weight in wrapped.named_parameters():
        weight.data = weight.data * 0.01 if "lora_B" in name else weight.data
    wrapped.save_pretrained("adapter")
    adapted = probeworks.load_model(folder, adapter="adapter")
    ours, as_trained = (own(input_ids=torch.tensor(IDS)).logits.detach() for own in (adapted.network, wrapped))
    assert relative_error(ours - before, as_trained - before) < 0.01
    assert adapted.identity == probeworks.load_model(wrapped, tiny.tokenizer()).identity != bare
