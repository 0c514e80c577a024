"""One table's cache: rows on the device, then in DRAM, then in a mapped file."""

import math
import mmap
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from time import perf_counter
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from ...core.errors import BadInput
from ...probe import cache as telemetry
from ...probe.reuse import ReuseSampler
from .clocks import clock_for
from .devices import CPU, pick_device
from .index import index_for
from .levels import Lap, Level, WholeTable, WholeTables, no_lap
from .lru import Placement
from .table import JoinedTables, Table, as_keys
from .tiers import CHUNK_ROWS, Tier

Mode = Literal["dynamic", "static", "uvm"]
MAX_PENDING_INSERTS = 16
REPEATS = 4


class Lookup(NamedTuple):
    rows: torch.Tensor
    hit_rate: float  # of distinct keys, in the device cache


class EmbeddingCache:
    """A write-back cache over `table`. Threads may share it; on a GPU they must use one stream.

    `l1_rows` is the size on the device, by default a fifth of the table. A "dynamic" cache keeps the rows
    used last; "uvm" keeps the table's first rows and "static" all of them. `dram_rows` bounds the DRAM tier
    in front of a mapped table, and `promote` lets rows read from the file enter it.

    With `hit_rate_threshold`, a batch that hits at least that often gets default rows for its misses, which
    are inserted in the background. Without it every row is the table's own.
    """

    def __init__(
        self,
        table: Table | JoinedTables,
        l1_rows: int | None = None,
        *,
        dram_rows: int = 0,
        promote: bool = True,
        mode: Mode = "dynamic",
        hit_rate_threshold: float | None = None,
        device: torch.device | str = "auto",
        curve: bool = False,
    ) -> None:
        if mode not in ("dynamic", "static", "uvm"):
            raise BadInput(f"{mode!r} is not a cache mode", "use dynamic, static or uvm")
        if not all(isinstance(rows, int | np.integer) and rows >= 0 for rows in (l1_rows or 0, dram_rows)):
            raise BadInput(
                "l1_rows and dram_rows are whole numbers of rows, and cannot be negative", "give 0 or more"
            )
        l1_rows = table.rows if mode == "static" else -(-table.rows // 5) if l1_rows is None else l1_rows
        self.table, self.mode, self.device = table, mode, pick_device(device)
        self.l1_rows = int(min(l1_rows, table.rows))
        self.default_rows = 0
        self.background_lap: Lap = no_lap
        self.curve = ReuseSampler() if curve else None
        self._threshold = hit_rate_threshold if mode == "dynamic" and self.l1_rows else None
        self._meter = telemetry.table(
            table.name,
            tables=[part.name for part in table.parts] if len(table.parts) > 1 else None,
            row_bytes=table.width * table.dtype.itemsize,
            capacity_rows=self.l1_rows,
            curve=self.curve,
        )
        self._clock = clock_for(self._meter, self.device)
        self._index = index_for(table.keys, table.rows)
        below = (
            WholeTable(table, self._meter) if isinstance(table, Table) else WholeTables(table, self._meter)
        )
        self._levels: list[Level] = [below]
        if dram_rows and not below.in_memory:
            below = Tier("dram", table, int(min(dram_rows, table.rows)), below, admits=promote)
            self._levels.insert(0, below)
        self._l1 = Tier("l1", table, self.l1_rows, below, self.device, admits=mode == "dynamic")
        self._levels.insert(0, self._l1)
        self.dtype = self._l1.dtype
        self._inserter = ThreadPoolExecutor(1, "cache-insert")
        self._pending: list[Future[None]] = []
        self._version = 0  # rises with each change to the rows
        self.preload(l1_rows=0 if mode == "dynamic" else self.l1_rows, dram_rows=0 if promote else dram_rows)

    def preload(self, l1_rows: int = 0, dram_rows: int = 0) -> None:
        """Fill tiers with the table's first rows."""
        mappings = [part.mapping for part in self.table.parts if part.mapping is not None]
        with self._l1.lock:
            for mapping in mappings:
                mapping.madvise(mmap.MADV_NORMAL)
            for level in reversed(self._levels):
                if isinstance(level, Tier):
                    level.preload(l1_rows if level is self._l1 else dram_rows)
            for mapping in mappings:
                mapping.madvise(mmap.MADV_RANDOM)  # read-ahead would fetch dozens of pages for each row

    def lookup(self, keys: Any, out: torch.Tensor | None = None) -> torch.Tensor:
        """Return one row a key, on the device, shaped as `keys` plus the width. Keys on the host are fastest."""
        keys = keys_on_host(keys)
        shape = *keys.shape, self.table.width
        check_out(out, shape, self.dtype, self.device)
        if keys.ndim == 1:
            return self.query(keys, out).rows
        flat = out.view(keys.size, shape[-1]) if out is not None and out.is_contiguous() else None
        rows = self.query(keys.reshape(-1), flat).rows.view(shape)
        return out.copy_(rows) if out is not None and flat is None else rows

    def query(self, keys: np.ndarray, out: torch.Tensor | None = None, lap: Lap = no_lap) -> Lookup:
        """Look up flat int64 keys, give the batch's hit rate too, and call `lap` after each stage."""
        started = self._clock.mark()
        rows, known = self._index.find(keys) if len(keys) else (keys, None)
        if known is None:
            found = self._serve(rows, 0, out, lap)
        else:
            found = self._serve_with_absent_keys(keys, rows, known, out, lap)
        self._clock.stop("lookup", started)
        return found

    def _serve(self, rows: np.ndarray, absent: int, out: torch.Tensor | None, lap: Lap) -> Lookup:
        l1 = self._l1
        with l1.lock:
            placement = l1.locate(rows, lap)
            hits = int(np.count_nonzero(placement.distinct)) - len(placement.missing)
            misses = len(placement.missing) + absent
            l1.count(hits, misses)
            hit_rate = hits / (hits + misses) if misses else 1.0
            if self.curve is not None:
                self.curve.observe(torch.from_numpy(rows[placement.distinct]), distinct=True)
            if (
                self._threshold is not None
                and hit_rate >= self._threshold
                and self._insert_later(placement.missing)
            ):
                self._count_defaults(len(placement.missed_at))
                lap("default_fill")
                out = l1.gather(placement.slots, out)
            elif lap is no_lap and l1.streams(placement, out):  # streaming has no stages to time
                out = self._stream(rows, placement, out)
            else:
                out = self._insert_now(rows, placement, out, lap)
            lap("gather")
        return Lookup(out, hit_rate)

    def _insert_now(
        self, rows: np.ndarray, placement: Placement, out: torch.Tensor | None, lap: Lap
    ) -> torch.Tensor:
        l1, missing, values, held = self._l1, placement.missing, None, 0
        if len(missing):
            started = self._clock.mark()
            lap("database_start")
            values = l1.below.read(missing, lap)
            lap("database")
            held = l1.insert(placement, values) if l1.admits else 0
            self._clock.stop("miss", started)
        lap("insert")
        slots = l1.directory.merge(placement)
        lap("merge")
        out = l1.gather(slots, out)
        if values is not None and held < len(missing):
            l1.patch(out, rows, missing[: len(missing) - held], values[: len(missing) - held])
        return out

    def _stream(self, rows: np.ndarray, placement: Placement, out: torch.Tensor | None) -> torch.Tensor:
        """Serve many misses on the host with no copy of them all, which would cost more than the lookup."""
        l1, reading_s = self._l1, 0.0
        # Rows that are mostly new and distinct go to the caller first, and from there in order to the cache.
        served = None
        if 3 * len(placement.missing) > 2 * len(rows):
            served, reading_s = l1.stream_out(rows, placement.slots, out)
        started = perf_counter()
        held = l1.stream_in(placement, served)
        inserting_s = perf_counter() - started
        if served is None and held == len(placement.missing):
            served = l1.gather(l1.directory.merge(placement), out)
        elif served is None:
            # Finding the rows just admitted pays only if they stand for many of the batch's keys.
            repeats = len(placement.missed) > REPEATS * len(placement.missing)
            served, reading_s = l1.stream_out(
                rows, l1.directory.merge(placement) if repeats else placement.slots, out
            )
        self._meter.time("miss", reading_s + inserting_s)
        return served

    def _serve_with_absent_keys(
        self, keys: np.ndarray, rows: np.ndarray, known: np.ndarray, out: torch.Tensor | None, lap: Lap
    ) -> Lookup:
        absent = len(np.unique(keys[~known]))
        with self._l1.lock:
            found = self._serve(rows, absent, None, lap)
            for level in self._levels[1:]:
                level.count(0, absent)
            self._count_defaults(len(keys) - len(rows))
        out = found.rows.new_empty(len(keys), self.table.width) if out is None else out
        at = torch.from_numpy(np.flatnonzero(known)).to(self.device)
        return Lookup(out.fill_(self.table.default).index_copy_(0, at, found.rows), found.hit_rate)

    def _count_defaults(self, rows: int) -> None:
        self.default_rows += rows
        self._meter.defaulted(rows)

    def _insert_later(self, missing: np.ndarray) -> bool:
        """Insert keys in the background, or return False if it is too far behind."""
        while self._pending and self._pending[0].done():
            self._pending.pop(0).result()
        if len(self._pending) >= MAX_PENDING_INSERTS:
            return False
        if len(missing):
            stream = None if self.device is CPU else torch.cuda.current_stream(self.device)
            self._pending.append(
                self._inserter.submit(self._insert_in_background, missing, self._version, stream)
            )
        return True

    def _insert_in_background(
        self, rows: np.ndarray, version: int, stream: "torch.cuda.Stream | None"
    ) -> None:
        self.background_lap("database_start")
        values = self._l1.below.read(rows, self.background_lap)
        self.background_lap("database")
        with self._l1.lock, nullcontext() if stream is None else torch.cuda.stream(stream):
            if version == self._version:  # or else what was read may be stale
                placement = self._l1.locate(rows)
                self._l1.insert(placement, values[placement.last_at])

    def add(self, keys: Any, deltas: torch.Tensor, scale: float = 1.0) -> None:
        """Add `scale * deltas` to the keys' rows; repeated keys add up. With `-lr` and gradients it is SGD."""
        rows, deltas = self._rows_to_change(keys, deltas)
        with self._l1.lock:
            self._version += 1
            self._l1.add(rows, deltas.to(self.device, torch.float32), scale)

    def update(self, keys: Any, values: torch.Tensor) -> None:
        """Replace the keys' rows. Of repeated keys the last wins."""
        rows, values = self._rows_to_change(keys, values)
        values = values.to(self.device, self.dtype)
        rows, from_end = np.unique(rows[::-1], return_index=True)
        with self._l1.lock:
            self._version += 1
            self._l1.write(rows, values[len(values) - 1 - from_end])

    def _rows_to_change(self, keys: Any, values: torch.Tensor) -> tuple[np.ndarray, torch.Tensor]:
        for part in self.table.parts:
            if not part.vectors.flags.writeable:
                raise BadInput(f"table {part.name} is read-only", "open it with writable=True")
        keys = keys_on_host(keys)
        keys, values = keys.reshape(-1), one_row_each(keys.shape, values, self.table.width)
        rows, known = self._index.find(keys) if len(keys) else (keys, None)
        if known is not None:
            raise BadInput(
                f"key {keys[~known][0]} is not in table {self.table.name}, and a table cannot grow",
                "write only keys that it has",
            )
        return rows, values

    def refresh(self, share: float = 1.0, lap: Lap = no_lap) -> None:
        """Read cached rows again from the table, `share` of them at a time; lookups run in between."""
        for tier in reversed(self._levels):
            if isinstance(tier, Tier):
                with self._l1.lock:
                    self._version += 1
                end = tier.directory.capacity + 1
                step = min(max(1, int(np.ceil(share * (end - 1)))), 16 * CHUNK_ROWS)
                for first in range(1, end, step):
                    lap("refresh_start")
                    tier.reload(first, min(first + step, end), lap if tier is self._l1 else no_lap)

    def flush(self) -> None:
        """Finish background inserts, and write changed rows back to the table."""
        for insert in self._pending.copy():
            insert.result()
        self._l1.flush()
        self._clock.settle()
        if self.curve is not None:
            self.curve.settle()

    def stats(self) -> dict[str, dict[str, int]]:
        """Return the hits and misses of distinct keys, by tier."""
        return {level.name: {"hits": level.hits, "misses": level.misses} for level in self._levels}

    def close(self) -> None:
        self.flush()
        self._inserter.shutdown()

    def __enter__(self) -> "EmbeddingCache":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check_out(
    out: torch.Tensor | None, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> None:
    """Refuse a buffer that a lookup's result does not fit."""
    if out is not None and (out.shape, out.dtype, out.device) != (shape, dtype, device):
        raise BadInput(
            f"`out` must be {str(dtype).removeprefix('torch.')} of shape {shape} on {device}, "
            f"not {out.dtype} of shape {tuple(out.shape)} on {out.device}",
            "leave it out to get a new tensor",
        )


def one_row_each(shape: tuple[int, ...], values: Any, width: int) -> torch.Tensor:
    """Flatten values that have a row for each key of that shape. Any other layout is refused, not guessed at."""
    values, count = torch.as_tensor(values), math.prod(shape)
    plain = count <= 1 and values.shape == (count * width,)
    if not plain and values.shape not in ((*shape, width), (count, width)):
        raise BadInput(
            f"{count} keys need as many rows of {width} values, not shape {tuple(values.shape)}",
            f"give shape {(*shape, width)}",
        )
    return values.detach().reshape(count, width)


def keys_on_host(keys: Any) -> np.ndarray:
    """Convert keys of any kind, on any device, to an int64 array."""
    if isinstance(keys, torch.Tensor):
        keys = keys.numpy() if keys.is_cpu else keys.cpu().numpy()
    return as_keys(keys)
