"""The one differentiable function that runs a batch through a model, reading and editing sites."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from probeworks.common.errors import StudyError
from probeworks.model.anatomy import Block, first_tensor, with_first_tensor
from probeworks.model.core import Model
from probeworks.model.layout import Batch
from probeworks.model.sharing import in_this_thread, measuring
from probeworks.model.sites import HEADS, NEURONS, RESIDUAL, Site, parts_of

Reduce = Callable[[Tensor], Any]
Edit = Callable[[Tensor], Tensor]  # from and to float32 [slot, width]


class _Finished(Exception):
    """Raised by a hook to stop the pass once everything wanted has been read."""


@dataclass
class Trace:
    values: dict[Site, Any] = field(default_factory=dict)
    log_probs: Tensor = field(default_factory=lambda: torch.empty(0))  # [len(predict), vocabulary]
    cache: Any = None


@dataclass(frozen=True)
class Checkpoint:
    """The input of a block for one batch, from which later passes can start."""

    layer: int
    value: Tensor


Start = Callable[[Batch], Checkpoint | None]


def from_the_embeddings(_: Batch) -> None:
    """The `Start` of a whole pass."""


def _visit_one_stream(visit: Callable[[Tensor], Tensor], stream: int, streams: Tensor) -> Tensor:
    """Gemma 3n carries [stream, row, token, width], and its blocks compute on one of them."""
    return streams.select_scatter(visit(streams[stream]), 0, stream)


def hook(model: Model, site: Site, visit: Callable[[Tensor], Tensor]) -> Any:
    """Pass the site's values through `visit` in this thread, until the handle that is returned is removed."""
    module = model.network.get_submodule(model.module_path(site))
    if site.kind == RESIDUAL and (stream := getattr(model.config, "altup_active_idx", None)) is not None:
        visit = partial(_visit_one_stream, visit, stream)

    def before(_: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        if args:
            return (visit(args[0]), *args[1:]), kwargs
        return args, {**kwargs, "hidden_states": visit(kwargs["hidden_states"])}

    def after(_: nn.Module, __: tuple, output: Any) -> Any:
        return with_first_tensor(output, visit(first_tensor(output)))

    if site.kind in (HEADS, NEURONS) or (site.kind == RESIDUAL and site.layer < len(model.blocks)):
        return module.register_forward_pre_hook(in_this_thread(before), with_kwargs=True)
    return module.register_forward_hook(in_this_thread(after))


@contextmanager
def _running_instead(module: nn.Module, function: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get("forward")  # our kernels and accelerate's device hooks are kept there
    module.forward = in_this_thread(function, module.forward)
    try:
        yield
    finally:
        if own:
            module.forward = own
        else:
            del module.forward


def _skipping(model: Model, block: Block) -> AbstractContextManager:
    def pass_through(*args: Any, **kwargs: Any) -> Any:
        hidden = args[0] if args else kwargs["hidden_states"]
        return (hidden, *[None] * (block.returns_tuple - 1)) if block.returns_tuple else hidden

    return _running_instead(model.network.get_submodule(block.path), pass_through)


def _recomputing(model: Model, blocks: Sequence[Block], watched: Sequence[str]) -> Iterator[AbstractContextManager]:
    """Gradient checkpointing, but not around a `watched` module: our hooks are gone by the backward pass."""

    def run(module: nn.Module, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with measuring(module):  # or the second run would have its owner's dropout
            return function(*args, **kwargs)

    for block in blocks:
        if not any(path.startswith(f"{block.path}.") for path in watched):
            module = model.network.get_submodule(block.path)
            yield _running_instead(module, partial(recomputed, run, module, module.forward, use_reentrant=False))


def _only_logits_of(head: Any, tokens: Tensor) -> AbstractContextManager:
    """Leave zeros for the rest of the vocabulary."""

    def some_logits(hidden: Tensor) -> Tensor:
        logits = nn.functional.linear(hidden, head.weight[tokens], None if head.bias is None else head.bias[tokens])
        return logits.new_zeros(*hidden.shape[:-1], len(head.weight)).index_copy_(-1, tokens, logits)

    is_plain = type(head) is nn.Linear and not hasattr(head, "_hf_hook")
    return _running_instead(head, some_logits) if is_plain else nullcontext()


@contextmanager
def _only_at(module: nn.Module, slots: Tensor, total: int) -> Iterator[None]:
    """Run a module that treats each token alone on some slots, and leave zeros at the others."""
    shapes = []

    def select(_: nn.Module, args: tuple) -> tuple:
        shapes.append(args[0].shape[:-1])
        return tuple(value.reshape(1, total, -1)[:, slots.to(value.device)] for value in args)

    def scatter(_: nn.Module, __: tuple, output: Any) -> Any:
        some = first_tensor(output).reshape(len(slots), -1)
        every = some.new_zeros(total, some.shape[1]).index_copy_(0, slots.to(some.device), some)
        return with_first_tensor(output, every.view(*shapes.pop(), -1))

    with (
        module.register_forward_pre_hook(in_this_thread(select)),
        module.register_forward_hook(in_this_thread(scatter)),
    ):
        yield


def _last_block(model: Model, sites: Iterable[Site], predicts: bool) -> Block | None:
    """The block whose output nothing attends to, if no site lies in its tail or beyond it."""
    depth = len(model.blocks) if predicts else max(site.layer for site in sites)
    first_too_deep = {RESIDUAL: depth + (not predicts), HEADS: depth}
    in_the_way = any(site.layer >= first_too_deep.get(site.kind, depth - 1) for site in sites)
    return None if in_the_way or depth == 0 or not model.skips else model.blocks[depth - 1]


def forward(
    model: Model,
    batch: Batch,
    *,
    read: Sequence[Site] = (),
    reduce: Reduce | Mapping[Site, Reduce] = torch.clone,
    edits: Mapping[Site, Edit] | None = None,
    predict: Tensor | None = None,
    among: Tensor | None = None,
    start: Checkpoint | None = None,
    only: Tensor | None = None,
) -> Trace:
    """Run a batch only as far as needed.

    Each site in `read` is passed to `reduce`, or to its own, as float32 [slot, width], after any edit there. The output
    head runs only at the slots in `predict`. Without it, `only` can name the slots that matter at the deepest site.
    With `among`, only those tokens' log-probabilities are right, and only up to a constant for each slot.
    """
    trace, wanted, edits = Trace(), set(parts_of(read)), edits or {}
    held: dict[Site, Tensor] = {}  # the earlier parts of a stack
    if start and any(part.layer < start.layer for part in wanted):  # it would lie in a block that is skipped
        start = None

    def keep(part: Site, values: Tensor) -> None:
        for site in dict.fromkeys(read):
            if part in site.parts and site != part:
                held[part] = values.clone()
            if site == part or (part in site.parts and held.keys() >= set(site.parts)):
                whole = values if site == part else torch.cat([held[own] for own in site.parts], dim=1)
                trace.values[site] = reduce[site](whole) if isinstance(reduce, Mapping) else reduce(whole)

    def visitor(site: Site) -> Callable[[Tensor], Tensor]:
        def visit(value: Tensor) -> Tensor:
            if not isinstance(value, Tensor) or value.shape[:-1] not in (batch.shape, (batch.shape.numel(),)):
                raise StudyError(f"{site} does not give one vector per token, so it cannot be a site.")
            flat = value.reshape(-1, value.shape[-1]).to(model.device, torch.float32)
            if start and site == Site(start.layer):
                flat = start.value
            if site in edits:
                flat = edits[site](flat)
            if site in wanted:
                keep(site, flat)
                if predict is None and trace.values.keys() >= set(read):
                    raise _Finished
            changed = site in edits or (start and site == Site(start.layer))
            return flat.to(value).view(value.shape) if changed else value

        return visit

    def keep_predicted(_: nn.Module, args: tuple) -> tuple:
        return (args[0].reshape(1, -1, args[0].shape[-1])[:, predict.to(args[0].device)],)  # type: ignore[union-attr]

    with measuring(model.network), ExitStack() as hooks, suppress(_Finished):
        for site in sorted({*wanted, *edits, *([Site(start.layer)] if start else [])}):
            hooks.enter_context(hook(model, site, visitor(site)))
        for block in model.blocks[: start.layer if start else 0]:
            hooks.enter_context(_skipping(model, block))
        needed = only if predict is None else predict
        last = None if needed is None else _last_block(model, [*wanted, *edits], predict is not None)
        if last and needed is not None and 0 < len(needed) < batch.shape.numel() / 2:
            for path in last.tail:
                hooks.enter_context(_only_at(model.network.get_submodule(path), needed, batch.shape.numel()))
        if model.recomputes and torch.is_grad_enabled():
            watched = [*map(model.module_path, [*wanted, *edits]), *(last.tail if last else ())]
            for context in _recomputing(model, model.blocks[start.layer if start else 0 :], watched):
                hooks.enter_context(context)
        if predict is not None:
            hooks.enter_context(
                model.network.get_output_embeddings().register_forward_pre_hook(in_this_thread(keep_predicted))
            )
        if among is not None:
            hooks.enter_context(_only_logits_of(model.network.get_output_embeddings(), among))
        output = model.network(**{"use_cache": False, **batch.inputs})
        if missing := [site for site in read if site not in trace.values]:
            raise StudyError(f"{missing[0]} is never run by this model, so it cannot be a site.")
        trace.log_probs = output.logits[0].to(model.device, torch.float32).log_softmax(-1)
        trace.cache = output.get("cache")
    return trace


@torch.no_grad()
def checkpoint(model: Model, batch: Batch, layer: int) -> Checkpoint | None:
    """The input of block `layer`, or None where starting there saves nothing or is not exact."""
    if not model.skips or layer == 0:
        return None
    return Checkpoint(layer, forward(model, batch, read=[Site(layer)]).values[Site(layer)])
