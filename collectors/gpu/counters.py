"""What every source of SM counters hands back."""

import time

from msgspec import Struct

from ...core.records import Cause

Values = dict[str, float]  # keyed by `Reading`'s field names


class Refusal(Struct, frozen=True):
    """Why a source has no counters for a GPU, and what to do about it."""

    cause: Cause
    detail: str


STARTING = Refusal("starting", "starting")
PAUSED = Refusal("paused", "paused")


class Backoff:
    """Doubles the wait after each failure."""

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self.reset()

    def reset(self) -> None:
        self._wait_s, self._until = self._first_s, 0.0

    def fail(self) -> None:
        self._until = time.monotonic() + self._wait_s
        self._wait_s = min(2 * self._wait_s, self._longest_s)

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._until
