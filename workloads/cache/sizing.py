"""Works out exactly how often an LRU cache of any size would hit on a key log, and the size that a target needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from ...core.answers.caches import Curve
from ...core.errors import BadInput
from ...core.figures.cache_curve import curve_of_rates, rows_of_bin
from ...core.wire.cache import BINS_PER_DOUBLING
from .key_log import KeyLog, TableLog


@dataclass(frozen=True)
class Question:
    """The cache to judge, and the hit rate to size one for. Each table has its own."""

    target: float = 0.95
    cache_rows: int | None = None
    cache_share: float = 0.2  # of `table_rows`, unless `cache_rows` is given
    table_rows: int | None = None  # by default, as many as the log has distinct keys
    row_bytes: int | None = None
    warmup_batches: int = 0  # that fill the cache and are not counted


class TableSizing(Struct, kw_only=True):
    """What one table's keys need. A key counts once a batch in `lookups` and `hits`."""

    name: str
    batches: int
    keys: int
    distinct_keys: int
    lookups: int
    cache_rows: int
    hits: int
    hit_rate: float
    curve: Curve


class Sizing(Struct, kw_only=True):
    """What a key log needs, by table and in all."""

    layout: str
    target: float
    lookups: int
    cache_rows: int
    hit_rate: float
    target_rows: int | None  # None if some table cannot reach the target
    tables: list[TableSizing]


def size_caches(
    log: KeyLog, question: Question, progress: Callable[[float], None] = lambda _: None
) -> Sizing:
    """Replay each table's keys through LRU caches of every size, which start empty."""
    tables = []
    for name, table in log.tables.items():
        tables.append(_size_table(name, table, question))
        progress(len(tables) / len(log.tables))
    lookups, needs = sum(table.lookups for table in tables), [table.curve.rows for table in tables]
    return Sizing(
        layout=log.layout,
        target=question.target,
        lookups=lookups,
        cache_rows=sum(table.cache_rows for table in tables),
        hit_rate=sum(table.hits for table in tables) / lookups,
        target_rows=None if None in needs else sum(filter(None, needs)),
        tables=tables,
    )


def _size_table(name: str, log: TableLog, question: Question) -> TableSizing:
    batches = np.cumsum(np.append(False, log.batches[1:] != log.batches[:-1]), dtype=np.int32)
    if (count := int(batches[-1]) + 1) <= question.warmup_batches:
        raise BadInput(
            f"table {name} has {count:,} batches, all of them warm-up", "lower --warmup_iterations"
        )
    previous, batches = _previous_uses(log.keys, batches)
    starts = batches.searchsorted(np.arange(count)).astype(np.int32)
    first, distinct = int(starts[question.warmup_batches]), int(np.count_nonzero(previous < 0))
    reuses = first + np.flatnonzero(previous[first:] >= 0)
    # Its cache must hold a key, and each other that was used between its last use and the start of this batch.
    # Those are the uses before the batch whose own previous use is earlier still, less all the uses up to the last.
    needed = np.sort(
        _count_lower(previous + 1, starts[batches[reuses]], previous[reuses] + 1) - previous[reuses]
    )
    lookups, cache_rows = len(previous) - first, question.cache_rows
    if cache_rows is None:
        cache_rows = math.ceil(round(question.cache_share * (question.table_rows or distinct), 6))
    largest = int(needed.max(initial=1))
    sizes = {
        min(largest, rows_of_bin(index)) for index in range(BINS_PER_DOUBLING * largest.bit_length() + 1)
    }
    enough = max(1, math.ceil(question.target * lookups))  # hits; the product may be rounded either way
    sizes |= set(needed[max(0, enough - 2) : enough + 1].tolist())
    ordered = sorted(sizes)
    rates = dict(zip(ordered, (needed.searchsorted(ordered, "right") / lookups).tolist(), strict=True))
    hits = int(needed.searchsorted(min(cache_rows, largest), "right"))
    return TableSizing(
        name=name,
        batches=count,
        keys=len(log.keys),
        distinct_keys=distinct,
        lookups=lookups,
        cache_rows=cache_rows,
        hits=hits,
        hit_rate=hits / lookups,
        curve=curve_of_rates(rates, question.target, question.row_bytes, lookups),
    )


def _previous_uses(keys: np.ndarray, batches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep each key's last use in a batch. For each, give the position of the one before (or -1), and its batch."""
    order = keys.argsort(kind="stable")
    ordered, ordered_batches = keys[order], batches[order]
    last = np.append((ordered[1:] != ordered[:-1]) | (ordered_batches[1:] != ordered_batches[:-1]), True)
    order, ordered = order[last], ordered[last]
    kept = np.zeros(len(keys), bool)
    kept[order] = True
    order = (np.cumsum(kept, dtype=np.int32) - 1)[order]
    previous = np.full(len(order), -1, np.int32)
    previous[order[1:]] = np.where(ordered[1:] == ordered[:-1], order[:-1], -1)
    return previous, batches[kept]


def _count_lower(values: np.ndarray, ends: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """For each end and limit, count the `values[:end]` below the limit, a bit at a time as a wavelet matrix does."""
    counts, starts = np.zeros_like(ends), np.zeros_like(ends)
    zeros_before = np.zeros(len(values) + 1, np.int32)
    for bit in reversed(range(int(values.max()).bit_length())):
        is_zero, follows_ones = values & (1 << bit) == 0, limits >> bit & 1
        np.cumsum(is_zero, out=zeros_before[1:])
        low, high = zeros_before.take(starts), zeros_before.take(ends)
        counts += follows_ones * (high - low)
        # The zeros move to the front, and each stretch goes on among those that have its limit's bit.
        starts = low + follows_ones * (zeros_before[-1] + starts - low - low)
        ends = high + follows_ones * (zeros_before[-1] + ends - high - high)
        values = np.concatenate((values.compress(is_zero), values.compress(~is_zero)))
    return counts
