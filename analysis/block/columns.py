"""Hold events and requests as columns, since a trace has millions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SECTOR_BYTES = 512
ISSUE, COMPLETE, REQUEUE = range(3)
READ, WRITE, FLUSH, DISCARD, OTHER = range(5)
MIX = np.uint64(0x9E3779B97F4A7C15)  # an odd multiplier that spreads a number over all 64 bits


@dataclass
class Columnar:
    """A dataclass whose fields are arrays of one length."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: Array) -> Self:
        """Select rows, by index or by mask."""
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return type(self)(*(column.take(rows) for column in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in filled), strict=True)))

    @classmethod
    def empty(cls) -> Self:
        return cls(*(np.zeros(0, np.int64) for _ in cls.__dataclass_fields__))


@dataclass
class Events(Columnar):
    """Issues, completions and requeues, as the trace lists them."""

    place: Array  # rises through the file, and so orders events with one timestamp
    time: Array  # ns
    device: Array
    kind: Array
    operation: Array
    sector: Array
    sectors: Array
    process: Array
    failed: Array
    command: Array  # NVMe's queue << 16 | command id; -1 for a block event


@dataclass
class Requests(Columnar):
    """Issues paired with their completions."""

    issue_place: Array
    complete_place: Array
    issued: Array
    completed: Array
    operation: Array
    sector: Array
    sectors: Array
    process: Array
    command: Array


def grouped(keys: Array) -> tuple[Array, Array]:
    """Return the stable order that brings equal keys together, and whether each row continues a group.

    Sorting a hash with the row number in its low bits is several times faster than a stable argsort.
    """
    bits = np.uint64(len(keys).bit_length())
    packed = keys.astype(np.uint64) * MIX >> bits << bits | np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order = (packed & (np.uint64(1) << bits) - np.uint64(1)).view(np.int64)
    ordered = keys.take(order)
    continues = np.zeros(len(keys), bool)
    continues[1:] = ordered[1:] == ordered[:-1]
    return order, continues
