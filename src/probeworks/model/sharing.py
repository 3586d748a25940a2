"""Using a network that its owner, or another thread, uses too. Hooks and modes belong to the network, not the call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

_LOCKS: WeakKeyDictionary[nn.Module, threading.RLock] = WeakKeyDictionary()


@contextmanager
def measuring(network: nn.Module) -> Iterator[None]:
    """One of our passes at a time, with dropout off. The modules' modes are put back afterwards."""
    with _LOCKS.setdefault(network, threading.RLock()):
        modules = [network]
        for module in modules:  # several times quicker than `modules()`, which builds every path
            modules += [child for child in module._modules.values() if child is not None]
        training = [module for module in modules if module.training]
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True


def in_this_thread(function: Callable[..., Any], otherwise: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A hook or a `forward` that leaves the passes of other threads, such as a server's generation, as they were."""
    owner = threading.get_ident()

    def guarded(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == owner:
            return function(*args, **kwargs)
        return otherwise(*args, **kwargs) if otherwise else None

    return guarded
