"""The levels of a cache. Each reads and writes distinct row numbers, and asks the next for what it lacks."""

import mmap
import resource
import threading
from collections.abc import Callable
from time import perf_counter

import numpy as np
import torch

from ...probe.cache import Meter
from .devices import CPU
from .lru import NO_SLOT, Directory, Placement
from .table import Table

# Told of the end of each stage. The profiler's version waits for the device and reads the clock.
Lap = Callable[[str], None]
CHUNK_ROWS = 1 << 16


def no_lap(_stage: str) -> None:
    """Ignore the end of a stage, when nothing is timed."""


def _disk_reads() -> int:
    """Rises when this thread reads something that was not in the page cache."""
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_inblock + usage.ru_majflt


class Level:
    """What every level of a cache can do. It counts its own hits and misses."""

    def __init__(self, name: str, meter: Meter) -> None:
        self.name, self.meter = name, meter
        self.hits = self.misses = 0

    def count(self, hits: int, misses: int) -> None:
        self.hits += hits
        self.misses += misses
        self.meter.count(self.name, hits, misses)

    def read(self, rows: np.ndarray, lap: Lap = no_lap) -> torch.Tensor:
        """Serve a lookup."""
        raise NotImplementedError

    def peek(self, rows: np.ndarray) -> torch.Tensor:
        """Read without counting, admitting or ageing anything."""
        raise NotImplementedError

    def write(self, rows: np.ndarray, values: torch.Tensor) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        raise NotImplementedError


class WholeTable(Level):
    """The whole table: the DRAM tier if it is in memory, the SSD tier if it is a mapped file."""

    def __init__(self, table: Table, meter: Meter) -> None:
        super().__init__("dram" if table.mapping is None else "ssd", meter)
        self._vectors, self._mapping = table.vectors, table.mapping
        self._cold = False

    def read(self, rows: np.ndarray, lap: Lap = no_lap) -> torch.Tensor:
        self.count(len(rows), 0)
        return self.peek(rows) if self._mapping is None else self._read_file(self._mapping, rows)

    def _read_file(self, mapping: mmap.mmap, rows: np.ndarray) -> torch.Tensor:
        started, reads = perf_counter(), _disk_reads()
        if self._cold:  # queue all the reads at once, where page faults would wait for each in turn
            row_bytes = self._vectors.strides[0]
            for offset in (rows * row_bytes).tolist():
                within = offset % mmap.PAGESIZE
                mapping.madvise(mmap.MADV_WILLNEED, offset - within, within + row_bytes)
        values = self.peek(rows)
        self._cold = _disk_reads() > reads
        self.meter.time("ssd_read", perf_counter() - started)
        return values

    def peek(self, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self._vectors.take(rows, 0))

    def write(self, rows: np.ndarray, values: torch.Tensor) -> None:
        self._vectors[rows] = values.cpu().numpy()

    def flush(self) -> None:
        if self._mapping is not None and self._vectors.flags.writeable:
            self._mapping.flush()


class Tier(Level):
    """A bounded write-back cache on one device. Callers of `locate`, `insert` and `gather` hold `lock`."""

    def __init__(
        self,
        name: str,
        table: Table,
        capacity: int,
        below: Level,
        device: torch.device = CPU,
        admits: bool = True,
    ) -> None:
        super().__init__(name, below.meter)
        self.below, self.device, self.admits = below, device, admits
        self.lock = threading.RLock()
        self.directory = Directory(table.rows, capacity, self._write_back)
        with torch.inference_mode(False):  # so that it can be written both in and out of that mode
            self._values = torch.zeros(capacity + 1, table.width, dtype=torch.float32, device=device)
        self._values[NO_SLOT] = table.default
        self._dirty = np.zeros(capacity + 1, bool)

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
        """Hold as many of the latest batch's missing rows as fit, and say how many."""
        slots = self.directory.admit(placement)
        if len(slots) < len(placement.missing):
            values = values[: len(slots)]
        self._values.index_copy_(0, self._put(slots), self._move(values))
        return len(slots)

    def gather(self, slots: np.ndarray, out: torch.Tensor | None = None) -> torch.Tensor:
        """Copy out the rows in these slots."""
        return torch.index_select(self._values, 0, self._put(slots), out=out)

    def patch(self, out: torch.Tensor, rows: np.ndarray, unheld: np.ndarray, values: torch.Tensor) -> None:
        """Write `values` over the default rows that `gather` gave for the distinct rows `unheld`."""
        at = np.flatnonzero(self.directory.slots(rows) == NO_SLOT)
        source = self.directory.positions(unheld, np.arange(len(unheld)), rows[at])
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
        """Add to rows, which may repeat."""
        with self.lock:
            slots = self.directory.slots(rows)
            if slots.all():
                self._values.index_add_(0, self._put(slots), deltas, alpha=scale)
                self._dirty[slots] = True
            else:
                rows, inverse = np.unique(rows, return_inverse=True)
                self.write(rows, self.peek(rows).index_add_(0, self._put(inverse), deltas, alpha=scale))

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
