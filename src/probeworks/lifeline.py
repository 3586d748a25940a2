"""Ending a helper process when whoever it works for is gone: an orphan would hold its job's lock for ever."""

import os
import threading
from contextlib import suppress


def exit_when_closed(descriptor: int) -> None:
    def wait() -> None:
        with suppress(OSError):
            os.read(descriptor, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
