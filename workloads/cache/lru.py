"""Which rows a tier holds, and in which slots. It lives on the host, so a lookup never waits for a GPU."""

from collections.abc import Callable

import numpy as np

NO_SLOT = 0  # slots count from 1; slot 0 holds the default row
EVICT_AHEAD = 128  # evict 1/128 of the slots at a time, since each eviction has a fixed cost
_NONE = np.empty(0, np.int64)


class Directory:
    """Least recently used order over row numbers, a batch at a time. Costs 12 bytes a table row."""

    def __init__(self, rows: int, capacity: int, before_evict: Callable[[np.ndarray], None]) -> None:
        self.capacity = capacity
        self.slot_of = np.zeros(rows, np.int32)
        self.row_of = np.full(capacity + 1, -1, np.int64)
        self._used_at = np.zeros(rows, np.int64)
        self._before_evict = before_evict
        self._batch_start = self._clock = 1
        self._free = np.arange(1, capacity + 1)
        # Rows by age, as of `_sorted_at`. One used since then is skipped when its turn comes.
        self._oldest, self._sorted_at = _NONE, 0

    def touch(self, rows: np.ndarray) -> np.ndarray:
        """Start a batch. Returns a mask that picks each distinct row once."""
        self._batch_start = self._clock
        self._clock += len(rows)
        ticks = np.arange(self._batch_start, self._clock)
        self._used_at[rows] = ticks
        return self._used_at.take(rows) == ticks

    def admit(self, rows: np.ndarray) -> np.ndarray:
        """Slots for as many of these missing rows as fit without evicting a row of this batch."""
        if len(rows) > len(self._free):
            self._evict(len(rows) - len(self._free) + self.capacity // EVICT_AHEAD)
            rows = rows[: len(self._free)]
        slots, self._free = self._free[: len(rows)], self._free[len(rows) :]
        self.slot_of[rows] = slots
        self.row_of[slots] = rows
        return slots

    def held(self) -> np.ndarray:
        return self.row_of[self.row_of >= 0]

    def _evict(self, count: int) -> None:
        while count > 0:
            if not len(self._oldest) and not self._sort():
                return
            rows, self._oldest = self._oldest[:count], self._oldest[count:]
            rows = rows[self._used_at.take(rows) < self._sorted_at]
            slots = self.slot_of.take(rows).astype(np.int64)
            self._before_evict(slots)
            self.slot_of[rows] = NO_SLOT
            self.row_of[slots] = -1
            self._free = np.concatenate((self._free, slots))
            count -= len(rows)

    def _sort(self) -> bool:
        rows = self.held()
        used_at = self._used_at.take(rows)
        older = np.count_nonzero(used_at < self._batch_start)
        self._oldest, self._sorted_at = rows[used_at.argsort()[:older]], self._batch_start
        return bool(older)
