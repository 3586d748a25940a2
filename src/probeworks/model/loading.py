"""Loading a model, and testing which fast paths are exact for it."""

import inspect
import os
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from probeworks.common.errors import StudyError, listing
from probeworks.common.progress import log
from probeworks.config.schema import ModelSpec
from probeworks.model.anatomy import find_anatomy, relative_error, tolerance
from probeworks.model.capacity import is_out_of_memory, size_batches
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.files import locate
from probeworks.model.forward import checkpoint, forward
from probeworks.model.identity import vocabulary_digest
from probeworks.model.kernels import use_fast_kernels
from probeworks.model.layout import lay_out
from probeworks.model.low_rank import apply_adapter
from probeworks.model.pooling import pooled_slots
from probeworks.model.sites import Site
from probeworks.model.untrained import untrained_like

# Two share a prefix and one does not, so a wrong mask or wrong positions would show.
_TRIALS = [Example(ids, tuple(range(len(ids)))) for ids in ((1, 5, 9, 4), (1, 5, 2, 8), (7, 3, 6, 2))]


def choose_device(device: str) -> torch.device:
    if device != "auto":
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise StudyError(f"The device {device!r} is not available here ({error}). Use auto or cpu.") from error
        return torch.device(device)
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def choose_dtype(dtype: str, device: torch.device) -> torch.dtype:
    """Never the checkpoint's own type: half precision is slow and coarse on a CPU."""
    if dtype != "auto":
        return getattr(torch, dtype)
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def _last_layer(model: Model, *, width: int, skip: bool = False) -> torch.Tensor:
    """[trial, token, width]. With `skip`, only the last token's values are right."""
    last, by_trial = Site(len(model.blocks)), {}
    for batch in lay_out(model, _TRIALS, width=width):
        start = checkpoint(model, batch, len(model.blocks) - 1) if skip else None
        only = pooled_slots(batch, ["last"]) if skip else None
        values = forward(model, batch, read=[last], start=start, only=only).values[last]
        by_trial.update({index: values[paths[0]] for index, paths in zip(batch.indices, batch.paths, strict=True)})
    return torch.stack([by_trial[index] for index in sorted(by_trial)])


def _agrees(model: Model, plain: torch.Tensor, **how: Any) -> bool:
    try:
        return relative_error(_last_layer(model, **how)[:, -1], plain[:, -1]) < tolerance(model.dtype) / 5
    except RuntimeError, ValueError, TypeError, LookupError, AttributeError:  # a model that cannot take the path
        return False


@torch.no_grad()
def _examine(network: Any, tokenizer: Any) -> Model:
    if getattr(network.config, "is_encoder_decoder", False) or network.get_output_embeddings() is None:
        raise StudyError(f"{type(network).__name__} is not supported: load it with AutoModelForCausalLM.")
    model = Model(network.eval(), tokenizer, [])
    model.blocks = find_anatomy(network, torch.tensor([_TRIALS[0].ids], device=model.device))
    plain = _last_layer(model, width=0)
    if relative_error(plain[1, :2], plain[0, :2]) > tolerance(model.dtype) / 100:
        raise StudyError(f"{type(network).__name__} is not supported: its tokens see later ones, so it is not causal.")
    kinds = getattr(model.config, "layer_types", None) or ()
    only_attention = all(block.attention for block in model.blocks) and not any(
        word in kind for kind in kinds for word in ("linear", "conv", "mamba", "recurrent", "hybrid")
    )
    takes_positions = "position_ids" in inspect.signature(network.forward).parameters
    masks = network.config._attn_implementation in ("sdpa", "eager") and not getattr(model.config, "alibi", False)
    model.packs = only_attention and takes_positions and masks and _agrees(model, plain, width=16)
    model.skips = True
    model.skips = _agrees(model, plain, width=0, skip=True)
    size_batches(model)
    return model


def load_tokenizer(folder: Path, trust_remote_code: bool) -> Any:
    """None for a model that is only ever given token ids."""
    if not any(folder.glob("tokenizer*")) and not any(folder.glob("vocab*")):
        return None
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)


def unsupported(name: object, error: Exception) -> StudyError:
    if "trust_remote_code" in str(error):
        return StudyError(f"{name} needs code of its own to run. If you trust it, set trust_remote_code: true.")
    return StudyError(f"{name} cannot be loaded as a causal language model: {str(error).strip().splitlines()[0]}")


def _auto_class(config: Any) -> Any:
    """Some language models, such as Mistral 3, come only with a vision tower, which text never runs."""
    kind = type(config)
    needs_vision = (
        kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    return transformers.AutoModelForImageTextToText if needs_vision else transformers.AutoModelForCausalLM


def load_skeleton(spec: ModelSpec, commit: str | None = None) -> Model:
    """The model's shape and tokenizer, with no weights. `commit` is one that has been fetched."""
    folder = locate(spec.name, commit or spec.revision, fetched=bool(commit), weights=False)
    trust = spec.trust_remote_code
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust)
        with torch.device("meta"):
            network = _auto_class(config).from_config(config, trust_remote_code=trust)
        return Model(network, load_tokenizer(folder, trust), [])
    except (ImportError, OSError, ValueError) as error:
        raise unsupported(spec.name, error) from error


def _fitting_tokenizer(given: Any, own: Any, network: Any) -> Any:
    """The given one, if it can be the network's; without one, the network's own."""
    if given is None:
        return own
    too_large = given.vocab_size > network.get_input_embeddings().weight.shape[0]
    if too_large or (own is not None and vocabulary_digest(given) != vocabulary_digest(own)):
        raise StudyError("The given tokenizer is not this model's, so its ids would stand for other words.")
    return given


def _from_memory(model: Any, tokenizer: Any, trust_remote_code: bool) -> Model:
    if isinstance(model, Model):
        return (
            replace(model, tokenizer=_fitting_tokenizer(tokenizer, model.tokenizer, model.network))
            if tokenizer
            else model
        )
    configs = getattr(model, "peft_config", {}).values()
    if any(config.is_prompt_learning for config in configs):
        raise StudyError("An adapter that learns a prompt is not supported: its virtual tokens would be left out.")
    network, own = model.get_base_model() if hasattr(model, "get_base_model") else model, None
    if network.name_or_path:
        with suppress(StudyError, OSError, ValueError) if tokenizer else nullcontext():  # a given one can do without
            own = load_tokenizer(locate(network.name_or_path, fetched=True, weights=False), trust_remote_code)
    return _examine(network, _fitting_tokenizer(tokenizer, own, network))


def load_model(
    model: Any,
    tokenizer: Any = None,
    *,
    revision: str | None = None,
    dtype: str = "auto",
    device: str = "auto",
    device_map: str | None = None,
    adapter: str | None = None,
    trust_remote_code: bool = False,
) -> Model:
    """Load a causal language model from a hub name or a folder, or take one that is already in memory.

    A model in memory keeps its device and precision, and is put in evaluation mode. Its tokenizer, unless
    given, is looked up under the name that the model was loaded from.
    """
    if not isinstance(model, str | os.PathLike):
        options = {"revision": revision, "dtype": dtype, "device": device, "device_map": device_map, "adapter": adapter}
        if given := [name for name, value in options.items() if value not in (None, "auto")]:
            raise StudyError(f"{listing(given)} cannot be applied to a model that is already in memory. Give its name.")
        return _from_memory(model, tokenizer, trust_remote_code)
    folder, place = locate(str(model), revision), choose_device(device)
    transformers.logging.disable_progress_bar()
    log.debug("Loading the weights")
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
        network, report = _auto_class(config).from_pretrained(
            folder,
            dtype=choose_dtype(dtype, place),
            device_map=device_map or (None if place.type == "cpu" else place),
            trust_remote_code=trust_remote_code,
            use_safetensors=True,
            use_kernels=False,  # the hub's are chosen for inference, and need not have a backward pass
            output_loading_info=True,
        )
        tokenizer = _fitting_tokenizer(tokenizer, load_tokenizer(folder, trust_remote_code), network)
    except (ImportError, OSError, ValueError) as error:
        raise unsupported(model, error) from error
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise StudyError(f"{model} does not fit on the device. Use dtype bfloat16, or device_map auto.") from error
    if report["missing_keys"]:
        raise StudyError(
            f"{model} is not a whole causal language model: it lacks {min(report['missing_keys'])}, "
            "which would be left random."
        )
    if adapter:
        network = apply_adapter(network, locate(adapter))
    use_fast_kernels(network)
    return _examine(network.requires_grad_(False), tokenizer)


def load_fetched(spec: ModelSpec, facts: Mapping[str, Any]) -> Model:
    """The very files that `fetch` described, in the precision that `facts` names if it names one."""
    return load_model(
        locate(spec.name, facts["revision"], fetched=True),
        dtype=facts.get("dtype", spec.dtype),
        device=spec.device,
        device_map=spec.device_map,
        adapter=spec.adapter and str(locate(spec.adapter, facts["adapter_revision"], fetched=True)),
        trust_remote_code=spec.trust_remote_code,
    )


@torch.no_grad()
def randomise(model: Model, seed: int) -> Model:
    """The same architecture, as it would be before any training. The given model's weights are released."""
    network = untrained_like(model.network, seed)
    use_fast_kernels(network)
    return _examine(network, model.tokenizer)
