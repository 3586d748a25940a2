"""Two accelerators, `sim:0` and `sim:1`, that compute on the CPU but refuse what real ones refuse.

Importing this changes what `torch.accelerator` answers for the whole process, so tests run it in one of their own:
`python simulated.py study.json` runs that study.
"""

import json
import sys
from pathlib import Path

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing

aten, CPU = torch.ops.aten, torch.device("cpu")
COPIES = (aten.copy_, aten._to_copy)
TAKE_HOST_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
used = set()


class Backend(backend_registration._DummyBackendModule):
    def device_count(self):
        return 2


class OnDevice(torch.Tensor):
    """Its values lie in `host`, which nothing but this module reads."""

    @staticmethod
    def __new__(cls, host, device):
        if host.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        place = torch.device("sim", torch.device(device).index or 0)
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        made = torch.Tensor._make_wrapper_subclass(cls, host.shape, device=place, **layout)
        made.host = host
        used.add(place)
        return made

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __tensor_flatten__(self):  # with this, `Module.to` keeps tied weights tied
        return ["host"], self.device

    @staticmethod
    def __tensor_unflatten__(inner, device, *_):
        return OnDevice(inner["host"], device)

    def __repr__(self):
        return f"{self.host} on {self.device}"

    def untyped_storage(self):  # safetensors asks which tensors share one
        return self.host.untyped_storage()

    def data_ptr(self):
        return self.host.data_ptr()

    def tolist(self):
        return self.host.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"Cannot convert a tensor on {self.device} to numpy.")
        return self.host.numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs, given = kwargs or {}, []

        def unwrap(tensor):
            given.append(tensor)
            return getattr(tensor, "host", tensor)

        host_args, host_kwargs = _each(unwrap, args), {name: _each(unwrap, own) for name, own in kwargs.items()}
        _refuse_mixed(operation, args, given)
        device = kwargs.get("device") or next(own.device for own in given if isinstance(own, OnDevice))
        result = operation(*host_args, **(host_kwargs | {"device": CPU} if "device" in kwargs else host_kwargs))
        if device == CPU:
            return result
        result = _each(lambda own: OnDevice(own, device), result)
        is_new = not (operation.is_view or operation._schema.is_mutable)
        return result if is_new else return_and_correct_aliasing(operation, args, kwargs, result)


def _each(change, value):
    """Of its tensors. torch's own `tree_map` would take most of the time."""
    if isinstance(value, list | tuple):
        return type(value)([_each(change, own) for own in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _refuse_mixed(operation, args, given):
    """As CUDA does, it allows copies, and the host's scalars and indices."""
    if len(given) < 2 or operation.overloadpacket in COPIES:
        return
    indices = args[1] if operation.overloadpacket in TAKE_HOST_INDICES else ()
    counted = [
        own for own in given if isinstance(own, OnDevice) or (own.ndim and not any(own is each for each in indices))
    ]
    if operation._schema.is_mutable and isinstance(args[0], torch.Tensor):
        counted.append(args[0])
    if len(devices := {own.device for own in counted}) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got {devices}.")


def _make(operation, *args, device, **kwargs):
    return OnDevice(operation(*args, device=CPU, **kwargs), device)


def _copy(source, target, non_blocking=False):
    getattr(target, "host", target).copy_(getattr(source, "host", source))
    return target


backend_registration._setup_privateuseone_for_python_backend("sim", Backend())
torch.accelerator.empty_cache = lambda: None  # a back end in Python has no allocator
for name in ("grad", "backward"):  # autograd has a thread for only the first such device
    setattr(torch.autograd, name, torch.autograd.set_multithreading_enabled(False)(getattr(torch.autograd, name)))
LIBRARY = torch.library.Library("aten", "IMPL")
for name in ("empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step", "eye", "eye.m"):
    packet, _, overload = name.partition(".")
    factory = getattr(getattr(aten, packet), overload or "default")
    LIBRARY.impl(name, lambda *args, factory=factory, **kwargs: _make(factory, *args, **kwargs), "PrivateUse1")
LIBRARY.impl("_copy_from", _copy, "PrivateUse1")


def _spread(load):
    """`device_map: auto` puts a Llama's first block on one device, and the rest on the other."""
    first, rest = ("embed_tokens", "rotary_emb", "layers.0"), ("layers.1", "layers.2", "norm")
    places = {f"model.{name}": f"sim:{int(name in rest)}" for name in first + rest} | {"lm_head": "sim:1"}
    return lambda *args, device_map, **kwargs: load(
        *args, device_map=places if device_map == "auto" else device_map, **kwargs
    )


if __name__ == "__main__":
    import tiny
    from transformers import AutoModelForCausalLM

    AutoModelForCausalLM.from_pretrained = _spread(AutoModelForCausalLM.from_pretrained)
    tiny.Finished(json.loads(Path(sys.argv[1]).read_text()))
    print(f"Devices used: {len(used)}")
