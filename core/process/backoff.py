"""How long to wait before trying again something that keeps failing."""

import random
import threading
import time


class Backoff:
    """A wait that doubles with each failure, from `first_s` up to `longest_s`.

    A loop that must not block calls `fail` and checks `due`. A thread with nothing else to do calls `sleep`.
    """

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self.reset()

    def reset(self) -> None:
        """Forget the failures so far."""
        self._wait_s, self._until = self._first_s, 0.0

    def fail(self) -> None:
        """Count a failure, and start its wait."""
        self._until = time.monotonic() + self._next_wait_s()

    @property
    def due(self) -> bool:
        """Whether the last failure's wait is over."""
        return time.monotonic() >= self._until

    def sleep(self, stop: threading.Event) -> bool:
        """Count a failure, and block for its wait. Returns whether `stop` is set, which ends it early."""
        wait_s = self._next_wait_s()
        # Shortened at random, so that a fleet's hosts do not all come back to the server at once.
        return stop.wait(random.uniform(wait_s / 2, wait_s))

    def _next_wait_s(self) -> float:
        wait_s, self._wait_s = self._wait_s, min(2 * self._wait_s, self._longest_s)
        return wait_s
