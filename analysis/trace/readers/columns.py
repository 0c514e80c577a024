"""The columns that a reader fills with events, whatever the format of its file."""

import itertools
import math
from array import array
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..model import Call, Column, Message

_LONGEST_US = 1e16  # centuries: a larger time is damage


def _numbering() -> defaultdict[Any, int]:
    return defaultdict(itertools.count().__next__)


def as_number(value: Any) -> float:
    """Convert a value from a file to a float, or to NaN if it is no number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _unknown(column: array) -> float:
    return math.nan if column.typecode in "fd" else -1


class GrowingColumns:
    """Named columns that grow in place, each with an `array` type code."""

    def __init__(self, **type_codes: str) -> None:
        self._columns = {name: array(code) for name, code in type_codes.items()}

    def add(self, **columns: list[Any]) -> None:
        """Append to the named columns. A value that is no number becomes NaN."""
        for name, values in columns.items():
            try:
                self._columns[name].fromlist(values)
            except (TypeError, OverflowError):
                self._columns[name].fromlist(list(map(as_number, values)))

    def add_arrays(self, **columns: Any) -> None:
        """Append whole rows from arrays or single values. A column that is left out is unknown."""
        for name, column in self._columns.items():
            values = np.asarray(columns.get(name, _unknown(column)), dtype=column.typecode)
            column.frombytes(np.broadcast_to(values, len(columns["ts"])).tobytes())

    def finish(self) -> tuple[dict[str, Column], int]:
        """Hand over the rows whose times make sense, and the number of others."""
        rows = len(self._columns["ts"])
        columns = {
            name: np.asarray(values) if values else np.full(rows, _unknown(values), values.typecode)
            for name, values in self._columns.items()
        }
        self._columns = {}
        sound = (np.abs(columns["ts"]) < _LONGEST_US) & (columns["dur"] >= 0) & (columns["dur"] < _LONGEST_US)
        if sound.all():
            return columns, 0
        return {name: column[sound] for name, column in columns.items()}, int((~sound).sum())


class EventColumns:
    """A trace's events in any order, with `ts` and `dur` in microseconds on the file's clock.

    `name` and `thread` are numbers from `names` and `threads`, whose keys are a name and a (pid, tid).
    A GPU event's `correlation` is the `link` of its launch call, and its `external_id` that of its operator.
    `detail` is an index into `details`, or -1. Figures that the file lacks are NaN, as is a column never added to.
    """

    def __init__(self) -> None:
        self.names = _numbering()
        self.threads = _numbering()
        self.thread_names: dict[Hashable, str] = {}
        self.host = GrowingColumns(ts="d", dur="d", name="i", kind="b", thread="i", link="d", detail="i")
        self.gpu = GrowingColumns(
            **dict.fromkeys(("ts", "dur", "device", "stream", "correlation", "external_id", "size"), "d"),
            **dict.fromkeys(("blocks", "threads", "registers", "shared_memory", "blocks_per_sm"), "f"),
            name="i",
            kind="b",
            detail="i",
            warps_per_sm="f",
        )
        self.details: list[Call | Message | None] = []
        self.overhead = GrowingColumns(ts="d", dur="d", name="i")
        self.recording = GrowingColumns(ts="d", dur="d")  # the profiler's own marks of when it was on
        self.counters: defaultdict[tuple[int, str], GrowingColumns] = defaultdict(
            lambda: GrowingColumns(ts="d", dur="d", value="d")
        )
