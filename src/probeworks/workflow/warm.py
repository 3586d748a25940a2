"""A process that imports torch once and forks for each local job, which saves each job seconds of imports.

It also loads a small model once a job has asked for it, and later jobs then share that copy's memory.
A job still has a process of its own, and ends when the script that asked for it does.
"""

import gc
import os
import pickle
import runpy
import signal
import socket
import socketserver
import subprocess
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

lazy from probeworks.common.parallel import exit_when_closed
lazy from probeworks.workflow.machine import prepare_process

ADDRESS, GPU_ADDRESS = "PROBEWORKS_WARM", "PROBEWORKS_RESIDENT"  # the variables that tell scripts where they listen
PRELOADED = (
    "snakemake.iocontainers",
    "probeworks.workflow.job",
    "probeworks.frontend.api",  # and with it every measurement
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "torch._dynamo",  # optimisers import it
)
REPORTING = "probeworks.report.build"  # imported later, since the first jobs wait for those above
MOST_SHARED_BYTES = 2 << 30  # of checkpoints. On a CPU, loading a larger one takes nothing beside running it.
POLL_SECONDS = 0.05
_shared: dict[Hashable, Any] = {}
_wishes: socket.socket | None = None  # where a forked job names what it had to load
_client: socket.socket | None = None  # in a forked job: the script that waits for it


def start(address: str, gpus: Sequence[str] = ()) -> list[subprocess.Popen]:
    """Scripts can connect at once, and wait there until the imports are done.

    With `gpus`, each a value of CUDA_VISIBLE_DEVICES, a `resident` process for each takes the place of this one.
    """
    module = "probeworks.workflow.resident" if gpus else __name__
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        line = [sys.executable, "-P", "-c", f"from {module} import serve; serve({listener.fileno()})"]
        environments = [os.environ | {"CUDA_VISIBLE_DEVICES": own} for own in gpus] or [dict(os.environ)]
        servers = [
            subprocess.Popen(line, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], env=own) for own in environments
        ]
    os.environ[GPU_ADDRESS if gpus else ADDRESS] = address
    return servers


def delegate(script: str, snakemake: Any, variable: str = ADDRESS) -> int | None:
    """The script's exit status, or None if nothing listens at the address in that variable."""
    with socket.socket(socket.AF_UNIX) as connection, suppress(KeyError, OSError):
        connection.connect(os.environ[variable])
        connection.sendall(pickle.dumps((script, snakemake)))
        return (connection.recv(1) or b"\1")[0]
    return None


def inherited[Loaded](key: Hashable, load: Callable[[], Loaded], size: int) -> Loaded:
    """The warm process's copy if it has one, which this job can change freely. `load` must use no accelerator."""
    if key in _shared:
        return _shared.pop(key)
    if _wishes:
        with suppress(OSError):
            _wishes.send(pickle.dumps((key, load, size)))
    return load()


def finish(status: int) -> NoReturn:
    """End a job's process at once: everything is on disk, and tearing torch down takes a second."""
    if _client:
        _client.sendall(bytes([status]))
    os._exit(status)


def import_everything() -> None:
    """How a serving process begins. It ends when the run does."""
    for variable in (ADDRESS, GPU_ADDRESS):
        os.environ.pop(variable, None)
    prepare_process(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    exit_when_closed(sys.stdin.fileno())
    for module in PRELOADED:
        import_module(module)
    gc.freeze()  # or each job's collector would touch, and so copy, every page


def serve(descriptor: int) -> None:
    """On a socket in a folder that only this user can enter."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            global _client
            script, snakemake = pickle.load(self.rfile)
            _client = self.connection
            exit_when_closed(self.connection.fileno())
            runpy.run_path(script, {"snakemake": snakemake})

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        max_children, room = 4096, MOST_SHARED_BYTES

        def service_actions(self) -> None:
            super().service_actions()
            with suppress(Exception):  # there is no wish, or it fails, which the job itself will report
                key, load, size = pickle.loads(wished.recv(1 << 16))
                if key not in _shared and size <= self.room:
                    _shared[key], self.room = load(), self.room - size
                    import_module(REPORTING)
                    gc.freeze()

    global _wishes
    _wishes, wished = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    import_everything()
    server = Server("", Handler, bind_and_activate=False)
    server.socket = socket.socket(fileno=descriptor)
    server.serve_forever(POLL_SECONDS)
