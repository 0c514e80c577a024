"""What every level of a cache can do, and the lowest: whole tables. Each reads and writes row numbers."""

import mmap
import resource
from collections.abc import Callable
from time import perf_counter

import numpy as np
import torch

from ...probe.cache import Meter
from .table import JoinedTables, Table

# Told of the end of each stage. The profiler's version waits for the device and reads the clock.
Lap = Callable[[str], None]


def no_lap(_stage: str) -> None:
    """Ignore the end of a stage, when nothing is timed."""


def _disk_reads() -> int:
    """Give a count that rises when this thread reads something that was not in the page cache."""
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_inblock + usage.ru_majflt


class Level:
    """What every level of a cache can do. It counts its own hits and misses."""

    in_memory = False  # it has every row, so that reading one twice costs less than keeping it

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

    def peek_into(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Peek into an array on the host. Only a level that is `in_memory` can."""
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
        self.in_memory, self._cold = table.mapping is None, False

    def read(self, rows: np.ndarray, lap: Lap = no_lap) -> torch.Tensor:
        self.count(len(rows), 0)
        return self.fetch(rows)

    def fetch(self, rows: np.ndarray) -> torch.Tensor:
        """Serve a lookup without counting it."""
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

    def peek_into(self, rows: np.ndarray, out: np.ndarray) -> None:
        self._vectors.take(rows, 0, out, "clip")  # any other mode goes through a buffer

    def write(self, rows: np.ndarray, values: torch.Tensor) -> None:
        self._vectors[rows] = values.cpu().numpy()

    def flush(self) -> None:
        if self._mapping is not None and self._vectors.flags.writeable:
            self._mapping.flush()


class WholeTables(Level):
    """Several whole tables: the DRAM tier if all are in memory, or else the SSD tier."""

    def __init__(self, tables: JoinedTables, meter: Meter) -> None:
        self._parts = [WholeTable(table, meter) for table in tables.parts]
        self.in_memory = all(part.in_memory for part in self._parts)
        super().__init__("dram" if self.in_memory else "ssd", meter)
        self._starts, self._like = tables.starts, tables.parts[0].vectors

    def _by_table(
        self, rows: np.ndarray
    ) -> tuple[np.ndarray | None, list[tuple[WholeTable, slice, np.ndarray]]]:
        """Give the order that groups rows by table, unless they are grouped, and each table's stretch and own rows."""
        order, edges = None, np.maximum.accumulate(rows).searchsorted(self._starts)
        own = rows - self._starts[:-1].repeat(edges[1:] - edges[:-1])
        if len(own) and own.min() < 0:
            order = rows.argsort()
            return order, self._by_table(rows.take(order))[1]
        ends = edges.tolist()
        stretches = zip(self._parts, map(slice, ends, ends[1:]), strict=True)
        return order, [(part, at, own[at]) for part, at in stretches if at.start < at.stop]

    def read(self, rows: np.ndarray, lap: Lap = no_lap) -> torch.Tensor:
        self.count(len(rows), 0)
        if self.in_memory:
            return self.peek(rows)
        out, (order, stretches) = self._empty(rows), self._by_table(rows)
        for part, at, own in stretches:
            out[at if order is None else order[at]] = part.fetch(own).numpy()
        return torch.from_numpy(out)

    def peek(self, rows: np.ndarray) -> torch.Tensor:
        self.peek_into(rows, out := self._empty(rows))
        return torch.from_numpy(out)

    def _empty(self, rows: np.ndarray) -> np.ndarray:
        return np.empty((len(rows), self._like.shape[1]), self._like.dtype)

    def peek_into(self, rows: np.ndarray, out: np.ndarray) -> None:
        order, stretches = self._by_table(rows)
        for part, at, own in stretches:
            part.peek_into(own, out[at])
        if order is not None:
            out[order] = out.copy()

    def write(self, rows: np.ndarray, values: torch.Tensor) -> None:
        values, (order, stretches) = values.cpu(), self._by_table(rows)
        for part, at, own in stretches:
            part.write(own, values[at if order is None else order[at]])

    def flush(self) -> None:
        for part in self._parts:
            part.flush()
