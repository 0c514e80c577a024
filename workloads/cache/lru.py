"""Track which rows a tier holds, and in which slots. It is on the host, so a lookup never waits for a GPU."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

NO_SLOT = 0  # slots count from 1; slot 0 holds the default row
EVICT_AHEAD = 128  # evict up to 1/128 of the slots at a time, since each eviction has a fixed cost


class Placement(NamedTuple):
    """Which rows of one batch a tier holds and where, and which it lacks."""

    slots: np.ndarray
    distinct: np.ndarray  # a mask of each row's last use
    missed_at: np.ndarray  # every position without a slot
    missed: np.ndarray  # the rows there
    last_at: np.ndarray  # each such row's last position
    missing: np.ndarray  # the rows there, which are distinct


class Directory:
    """Least recently used order over row numbers, a batch at a time. Costs 4 bytes a table row."""

    def __init__(self, rows: int, capacity: int, before_evict: Callable[[np.ndarray], None]) -> None:
        self.capacity = capacity
        self._slot_of = np.zeros(rows, np.int32)  # a row without a slot may have a negative note here
        self.row_of = np.full(capacity + 1, -1, np.int64)
        self._used_at = np.zeros(capacity + 1, np.int64)
        self._before_evict = before_evict
        self._batch_start = self._clock = 1
        self._free = np.arange(1, capacity + 1)
        # Slots by age, as of `_sorted_at`. One used since then is skipped when its turn comes.
        self._oldest, self._sorted_at = np.empty(0, np.int64), 0

    def slots(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's slot, or `NO_SLOT`."""
        return np.maximum(self._slot_of.take(rows), NO_SLOT, dtype=np.int64)

    def touch(self, rows: np.ndarray, slots: np.ndarray) -> Placement:
        """Mark a batch's rows as used, and return their placement.

        Of several writes to one place the last stays, which finds distinct rows with no sort.
        """
        self._batch_start = self._clock
        self._clock += len(rows)
        ticks = np.arange(self._batch_start, self._clock)
        self._used_at[slots] = ticks
        distinct = self._used_at.take(slots) == ticks
        missed_at = (slots == NO_SLOT).nonzero()[0]
        missed = rows.take(missed_at)
        notes = np.arange(-len(missed), 0, dtype=np.int32)
        last_at = missed_at.compress(self._recall(missed, notes, missed) == notes)
        distinct[last_at] = True
        return Placement(slots, distinct, missed_at, missed, last_at, rows.take(last_at))

    def positions(self, missing: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Return where each of `wanted` stands among the distinct `missing` rows."""
        notes = np.arange(-len(missing), 0, dtype=np.int32)
        return np.add(self._recall(missing, notes, wanted), len(missing), dtype=np.int64)

    def _recall(self, missing: np.ndarray, notes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        self._slot_of[missing] = notes
        return self._slot_of.take(wanted)

    def admit(self, placement: Placement) -> np.ndarray:
        """Give slots to the last of the batch's missing rows: as many as fit without evicting another of its rows."""
        rows, last_at = placement.missing, placement.last_at
        if len(rows) > len(self._free):
            self._make_room(len(rows))
            first = max(0, len(rows) - len(self._free))
            rows, last_at = rows[first:], last_at[first:]
        slots, self._free = self._free[: len(rows)], self._free[len(rows) :]
        self._slot_of[rows] = slots
        self.row_of[slots] = rows
        self._used_at[slots] = last_at + self._batch_start
        return slots

    def merge(self, placement: Placement) -> np.ndarray:
        """Return the batch's slots, with those that `admit` gave."""
        placement.slots[placement.missed_at] = self.slots(placement.missed)
        return placement.slots

    def _make_room(self, needed: int) -> None:
        while len(self._free) < needed and (len(self._oldest) or self._sort()):
            count = needed - len(self._free) + self.capacity // EVICT_AHEAD
            slots, self._oldest = self._oldest[:count], self._oldest[count:]
            slots = slots.compress(self._used_at.take(slots) < self._sorted_at)
            self._before_evict(slots)
            self._slot_of[self.row_of.take(slots)] = NO_SLOT
            self.row_of[slots] = -1
            self._free = np.concatenate((self._free, slots))

    def _sort(self) -> bool:
        """Order the slots by age. Ages carry their slots in the low bits, which is far faster than an argsort."""
        slots = np.flatnonzero((self.row_of >= 0) & (self._used_at < self._batch_start))
        if len(slots):
            ages, bits = self._used_at.take(slots) - self._batch_start, self.capacity.bit_length()
            ages >>= max(0, int(ages.min()).bit_length() + bits - 63)  # coarser, if both would not fit
            self._oldest = np.sort((ages << bits) | slots) & ((1 << bits) - 1)
            self._sorted_at = self._batch_start
        return bool(len(slots))
