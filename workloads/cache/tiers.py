"""The bounded levels of a cache. Each asks the next for the rows that it lacks."""

import threading
from collections.abc import Callable
from time import perf_counter

import numpy as np
import torch

from .devices import CPU
from .levels import Lap, Level, no_lap
from .lru import NO_SLOT, Directory, Placement
from .table import JoinedTables, Table

CHUNK_ROWS = 1 << 16
PIECE_BYTES = 1 << 18  # of rows on their way from one place to another, which stay in the CPU's cache


def _reader(matrix: np.ndarray) -> Callable[[np.ndarray, np.ndarray], object]:
    return lambda rows, out: matrix.take(rows, 0, out, "clip")


def _whole_rows(matrix: np.ndarray) -> np.ndarray:
    """View each row as one item, which numpy scatters several times faster than torch does a row."""
    return matrix.view(f"V{matrix.shape[1] * matrix.itemsize}")[:, 0]


class Tier(Level):
    """A bounded write-back cache on one device. Callers of `locate`, `insert` and `gather` hold `lock`."""

    def __init__(
        self,
        name: str,
        table: Table | JoinedTables,
        capacity: int,
        below: Level,
        device: torch.device = CPU,
        admits: bool = True,
    ) -> None:
        super().__init__(name, below.meter)
        self.below, self.device, self.admits = below, device, admits
        self.lock = threading.RLock()
        self.directory = Directory(table.rows, capacity, self._write_back)
        self.dtype = torch.float16 if table.dtype == np.float16 else torch.float32
        with torch.inference_mode(False):  # so that it can be written both in and out of that mode
            self._values = torch.zeros(capacity + 1, table.width, dtype=self.dtype, device=device)
        self._values[NO_SLOT] = table.default
        self._dirty = np.zeros(capacity + 1, bool)
        self._host = self._values.numpy() if device is CPU else None
        self._piece = max(1, PIECE_BYTES // (table.width * self.dtype.itemsize))

    def _put(self, array: np.ndarray) -> torch.Tensor:
        return self._move(torch.from_numpy(array))

    def _move(self, tensor: torch.Tensor) -> torch.Tensor:
        # CUDA stages pageable memory before it returns, so the source may be reused at once.
        return tensor if self.device is CPU else tensor.to(self.device, non_blocking=True)

    def preload(self, count: int) -> None:
        """Hold the table's first rows. The very first count as used last, since hot keys tend to come first."""
        with self.lock:
            for end in range(min(count, self.directory.capacity), 0, -CHUNK_ROWS):
                placement = self.locate(np.arange(end - 1, max(0, end - CHUNK_ROWS) - 1, -1))
                self.insert(placement, self.below.peek(placement.missing))

    def locate(self, rows: np.ndarray, lap: Lap = no_lap) -> Placement:
        """Find which of a batch's rows this tier holds, and mark them as used."""
        slots = self.directory.slots(rows)
        lap("query")
        placement = self.directory.touch(rows, slots)
        lap("dedup")
        return placement

    def insert(self, placement: Placement, values: torch.Tensor) -> int:
        """Hold as many of the latest batch's missing rows as fit, from the last, and say how many."""
        slots = self.directory.admit(placement)
        if len(slots) < len(placement.missing):
            values = values[len(values) - len(slots) :]
        if self._host is None:
            self._values.index_copy_(0, self._put(slots), self._move(values))
        else:
            _whole_rows(self._host)[slots] = _whole_rows(values.numpy())
        return len(slots)

    def gather(self, slots: np.ndarray, out: torch.Tensor | None = None) -> torch.Tensor:
        """Copy out the rows in these slots."""
        return torch.index_select(self._values, 0, self._put(slots), out=out)

    def streams(self, placement: Placement, out: torch.Tensor | None) -> bool:
        """Whether a batch misses so many rows that `stream_in` and `stream_out` should serve it."""
        large = len(placement.missed) > 2 * self._piece
        return (
            large and self._host is not None and self.below.in_memory and (out is None or out.is_contiguous())
        )

    def stream_in(self, placement: Placement, served: torch.Tensor | None) -> int:
        """Do as `insert` does, straight from a table in memory, or from the batch's rows if they are `served`."""
        assert self._host is not None
        self.below.count(len(placement.missing), 0)
        slots = self.directory.admit(placement) if self.admits else placement.missing[:0]
        read, sources = (
            (self.below.peek_into, placement.missing)
            if served is None
            else (_reader(served.numpy()), placement.last_at)
        )
        self._scatter(read, sources[len(sources) - len(slots) :], self._host, slots)
        return len(slots)

    def stream_out(
        self, rows: np.ndarray, slots: np.ndarray, out: torch.Tensor | None
    ) -> tuple[torch.Tensor, float]:
        """Copy out a batch that this tier holds only in part, and give the seconds spent reading the table.

        All rows come from whichever has more of them, and then the other's are written over those.
        """
        held, has_slot = self._host, slots != NO_SLOT
        assert held is not None
        out = self._values.new_empty(len(rows), held.shape[1]) if out is None else out
        if 2 * np.count_nonzero(has_slot) > len(slots):
            self.gather(slots, out)
            started, at = perf_counter(), np.flatnonzero(~has_slot)
            self._scatter(self.below.peek_into, rows.take(at), out.numpy(), at)
            return out, perf_counter() - started
        started = perf_counter()
        self.below.peek_into(rows, out.numpy())
        seconds, at = perf_counter() - started, np.flatnonzero(has_slot)
        self._scatter(_reader(held), slots.take(at), out.numpy(), at)
        return out, seconds

    def _scatter(
        self,
        read: Callable[[np.ndarray, np.ndarray], object],
        sources: np.ndarray,
        target: np.ndarray,
        at: np.ndarray,
    ) -> None:
        buffer = np.empty((self._piece, target.shape[1]), target.dtype)
        staged, places = _whole_rows(buffer), _whole_rows(target)
        for first in range(0, len(at), self._piece):
            some = sources[first : first + self._piece]
            read(some, buffer[: len(some)])
            places[at[first : first + self._piece]] = staged[: len(some)]

    def patch(self, out: torch.Tensor, rows: np.ndarray, unheld: np.ndarray, values: torch.Tensor) -> None:
        """Write `values` over the default rows that `gather` gave for the distinct rows `unheld`."""
        at = np.flatnonzero(self.directory.slots(rows) == NO_SLOT)
        source = self.directory.positions(unheld, rows[at])
        out.index_copy_(0, self._put(at), self._move(values).index_select(0, self._put(source)))

    def read(self, rows: np.ndarray, lap: Lap = no_lap) -> torch.Tensor:
        with self.lock:
            placement = self.locate(rows)
            self.count(len(rows) - len(placement.missing), len(placement.missing))
            out = self.gather(placement.slots)
            lap("dram")
            if len(placement.missing):
                values = self.below.read(placement.missing)
                out.index_copy_(0, self._put(placement.last_at), self._move(values))
                lap("ssd")
                if self.admits:
                    self.insert(placement, values)
                    lap("promote")
            return out

    def peek(self, rows: np.ndarray) -> torch.Tensor:
        with self.lock:
            slots = self.directory.slots(rows)
            at = np.flatnonzero(slots == NO_SLOT)
            return self.gather(slots).index_copy_(0, self._put(at), self._move(self.below.peek(rows[at])))

    def write(self, rows: np.ndarray, values: torch.Tensor) -> None:
        with self.lock:
            slots = self.directory.slots(rows)
            values = self._move(values)
            if not slots.all():
                held, unheld = np.flatnonzero(slots), np.flatnonzero(slots == NO_SLOT)
                self.below.write(rows[unheld], values.index_select(0, self._put(unheld)).cpu())
                slots, values = slots[held], values.index_select(0, self._put(held))
            self._values.index_copy_(0, self._put(slots), values)
            self._dirty[slots] = True

    def add(self, rows: np.ndarray, deltas: torch.Tensor, scale: float) -> None:
        """Add float32 deltas to rows, which may repeat. A float16 row is rounded once, after they are summed."""
        with self.lock:
            slots = self.directory.slots(rows)
            if self.dtype is deltas.dtype and slots.all():
                self._values.index_add_(0, self._put(slots), deltas, alpha=scale)
                self._dirty[slots] = True
            else:
                rows, inverse = np.unique(rows, return_inverse=True)
                sums = self.peek(rows).float().index_add_(0, self._put(inverse), deltas, alpha=scale)
                self.write(rows, sums.to(self.dtype))

    def reload(self, first: int, last: int, lap: Lap = no_lap) -> None:
        """Read a range of slots again from below, except those with changes of their own."""
        with self.lock:
            slots = first + np.flatnonzero(
                (self.directory.row_of[first:last] >= 0) & ~self._dirty[first:last]
            )
            rows = self.directory.row_of[slots]
            lap("dump")
            self._values.index_copy_(0, self._put(slots), self._move(self.below.peek(rows)))
            lap("refresh")

    def _write_back(self, slots: np.ndarray) -> None:
        slots = slots[self._dirty.take(slots)]
        if len(slots):
            self.below.write(self.directory.row_of[slots], self.gather(slots).cpu())
            self._dirty[slots] = False

    def flush(self) -> None:
        with self.lock:
            dirty = np.flatnonzero(self._dirty)
            for start in range(0, len(dirty), CHUNK_ROWS):
                self._write_back(dirty[start : start + CHUNK_ROWS])
        self.below.flush()
