"""A loaded trace, as columns. Times are microseconds from the start of the recording window."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.report import Recording
from .readers.metadata import Metadata

Column = NDArray[Any]

# Kinds of event
OPERATOR, ANNOTATION, PYTHON, RUNTIME, KERNEL, MEMCPY, MEMSET = range(7)


class HostEvents(NamedTuple):
    """Sorted by thread, then start, with an event before those inside it."""

    start: Column
    end: Column
    name: Column
    kind: Column
    thread: Column
    parent: Column  # -1 for none, as in every column of indices
    position: Column  # start, with the threads laid end to end, for searching


class GpuEvents(NamedTuple):
    """Sorted by start. Figures that the trace leaves out are NaN."""

    start: Column
    end: Column
    name: Column
    kind: Column
    stream: Column
    launch: Column  # the host event that launched it
    operator: Column  # the operator or annotation around that
    size: Column  # of a copy, in bytes
    sm_fill: Column  # blocks / SMs, at most 1
    occupancy: Column

    def pick(self, rows: Column) -> Self:
        return self._make(column[rows] for column in self)


class Samples(NamedTuple):
    """A counter track: each value is the mean from its start to its end."""

    start: Column
    end: Column
    value: Column


@dataclass
class Trace:
    recording: Recording
    metadata: Metadata
    names: list[str]
    threads: list[str]
    thread_stride: float  # how far apart `position` lays the threads
    host: HostEvents
    gpus: dict[int, GpuEvents]
    counters: dict[tuple[int, str], Samples]
    _named: dict[tuple[str, ...], Column] = field(default_factory=dict)

    def named(self, *parts: str) -> Column:
        """For each name, whether it holds any of the parts."""
        if parts not in self._named:
            holds = [any(part in name for part in parts) for name in self.names]
            self._named[parts] = np.array(holds, dtype=bool)
        return self._named[parts]
