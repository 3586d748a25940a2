"""A process for each GPU that runs one local job after another, and keeps the model loaded between them.

They all listen on one socket, so whichever is free takes the next job. Snakemake still decides what runs, and when.
"""

import gc
import os
import pickle
import runpy
import socket
import threading
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress

lazy import torch

from probeworks.workflow import warm
lazy from probeworks.model.core import Model
lazy from probeworks.workflow.machine import gpu_locks

_models: dict[Hashable, Model] | None = None  # in such a process: the one that it holds


def is_serving() -> bool:
    return _models is not None


def kept(key: Hashable, load: Callable[[], Model]) -> Model:
    """The model that the last job used, if it has this key and has not given up its weights."""
    if _models is None:
        return load()
    if key not in _models or _models[key].is_released:
        _models.clear()
        _free_memory()
        _models[key] = load()
    return _models[key]


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _end_if_abandoned(connection: socket.socket, finished: threading.Event) -> None:
    with suppress(OSError):
        connection.recv(1)
    if not finished.is_set():
        os._exit(1)


def _run_job(connection: socket.socket) -> None:
    assert _models is not None
    with connection.makefile("rb") as request:
        script, snakemake = pickle.load(request)
    status, finished = 1, threading.Event()
    threading.Thread(target=_end_if_abandoned, args=(connection, finished), daemon=True).start()
    try:
        runpy.run_path(script, {"snakemake": snakemake})
    except SystemExit as ended:
        status = int(ended.code or 0)
    if status:  # it may have left the model half changed
        _models.clear()
    finished.set()
    connection.sendall(bytes([status]))


def serve(descriptor: int) -> None:
    """With the GPUs that this process can see, which no other study gets until it ends."""
    global _models
    warm.import_everything()
    _models, listener = {}, socket.socket(fileno=descriptor)
    with ExitStack() as held:
        for lock in gpu_locks().values():
            held.enter_context(lock)
        while True:
            with listener.accept()[0] as connection:
                _run_job(connection)
            _free_memory()
