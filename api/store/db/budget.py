"""Limits the time and the rows of the reads that one request makes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ....core.errors import TooLarge, Unavailable

NARROW_IT = "choose a shorter period, or add a filter"
_current: ContextVar["Budget | None"] = ContextVar("budget", default=None)


class Budget:
    def __init__(self, seconds: float, rows: int) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self.most_rows = rows  # of one query

    @property
    def left_s(self) -> float:
        return self._deadline - time.monotonic()

    def check_time(self) -> None:
        if self.left_s <= 0:
            raise Unavailable(f"the answer takes longer than the limit of {self._seconds:g} s", NARROW_IT)

    def check_rows(self, count: int) -> None:
        if count > self.most_rows:
            raise TooLarge(f"the answer needs more than the limit of {self.most_rows:,} rows", NARROW_IT)


def current_budget() -> Budget | None:
    return _current.get()


@contextmanager
def reads_within(seconds: float, rows: int) -> Iterator[None]:
    """Limit every `Store.read` in the block, and in the threads that it hands work to."""
    outer = _current.set(Budget(seconds, rows))
    try:
        yield
    finally:
        _current.reset(outer)
