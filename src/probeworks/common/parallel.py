"""Work that holds Python's lock, spread over processes."""

import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

Result = TypeVar("Result")


def exit_when_closed(descriptor: int) -> None:
    """End this process once whoever it works for is gone: an orphan would hold its job's lock for ever."""

    def watch() -> None:
        with suppress(OSError):
            os.read(descriptor, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        exit_when_closed(parent.sentinel)


def side_by_side[Result](work: Callable[..., Result], calls: Iterable[tuple], processes: int) -> Iterator[Result]:
    """Results in order. Arguments are taken from `calls` only as workers need them."""
    if processes <= 1 or sys.platform != "linux":  # elsewhere forking is unsafe
        yield from (work(*arguments) for arguments in calls)
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _end_with_parent) as pool:
        waiting: deque[Future[Result]] = deque()
        for arguments in calls:
            waiting.append(pool.submit(work, *arguments))
            if len(running := [future for future in waiting if not future.done()]) > processes:
                wait(running, return_when=FIRST_COMPLETED)
            while waiting and waiting[0].done():
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
