"""Progress as plain lines, which stay readable when several jobs share a terminal."""

import logging
import time

log = logging.getLogger("probeworks")
SECONDS_BETWEEN_LINES = 15


class Progress:
    def __init__(self, total: int, unit: str) -> None:
        self.total, self.unit, self.done = total, unit, 0
        self.started = self.spoke = time.monotonic()

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        now = time.monotonic()
        if now - self.spoke >= SECONDS_BETWEEN_LINES and self.done < self.total:
            left = (now - self.started) * (self.total - self.done) / self.done
            log.info("%d of %d %s, about %.0f s left", self.done, self.total, self.unit, left)
            self.spoke = now
