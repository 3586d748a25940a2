"""A process that imports torch once and forks for each local job, which saves each job seconds of imports.

A job still has a process of its own, and ends when the script that asked for it does.
"""

import gc
import json
import os
import signal
import socket
import socketserver
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from probeworks.common.parallel import exit_when_closed

ADDRESS = "PROBEWORKS_WARM"  # the environment variable that tells jobs where it listens
# Libraries only: the package's own stages are read when they run, as their digests are.
LIBRARIES = (
    "pandas",
    "sklearn.linear_model",
    "peft",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "torch._dynamo",  # optimisers import it
)


def start(address: str) -> subprocess.Popen:
    """Jobs can connect at once, and wait there until the imports are done."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        os.environ[ADDRESS] = address
        code = f"from probeworks.workflow.runner import serve_warm; serve_warm({listener.fileno()})"
        return subprocess.Popen([sys.executable, "-P", "-c", code], stdin=subprocess.PIPE, pass_fds=[listener.fileno()])


def delegate(*arguments: object) -> int | None:
    """The job's exit status, or None if there is no warm process to run it."""
    with socket.socket(socket.AF_UNIX) as connection, suppress(KeyError, OSError):
        connection.connect(os.environ[ADDRESS])
        connection.sendall(json.dumps(arguments).encode() + b"\n")
        return (connection.recv(1) or b"\1")[0]
    return None


def serve(descriptor: int, run: Callable[..., int]) -> None:
    class Job(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            arguments = json.loads(self.rfile.readline())
            exit_when_closed(self.connection.fileno())
            status = run(*arguments)
            sys.stdout.flush()
            self.wfile.write(bytes([status]))

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        max_children = 4096

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    exit_when_closed(sys.stdin.fileno())
    for library in LIBRARIES:
        import_module(library)
    gc.freeze()  # or each job's collector would touch, and so copy, every page
    server = Server("", Job, bind_and_activate=False)
    server.socket = socket.socket(fileno=descriptor)
    server.serve_forever()
