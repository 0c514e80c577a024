"""A loaded trace, as columns. Times are microseconds from the start of the recording window."""

from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ...core.report import Recording

Column = NDArray[Any]
Count = Annotated[int, Meta(ge=0, le=2**62)]

# Kinds of event
OPERATOR, ANNOTATION, PYTHON, RUNTIME, KERNEL, MEMCPY, MEMSET = range(7)


class HostEvents(NamedTuple):
    """What the host's threads ran, as columns.

    Sorted by thread, then start, with an event before those inside it.
    """

    start: Column
    end: Column
    name: Column
    kind: Column
    thread: Column
    parent: Column  # -1 for none, as in every column of indices
    position: Column  # start, with the threads laid end to end, for searching


class GpuEvents(NamedTuple):
    """One GPU's kernels, copies and memsets, sorted by start. Figures that the trace leaves out are NaN."""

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
        """Return just these rows."""
        return self._make(column[rows] for column in self)


class Samples(NamedTuple):
    """A counter track: each value is the mean from its start to its end."""

    start: Column
    end: Column
    value: Column


class GpuProperties(Struct, rename="camel"):
    """One GPU's limits. Zero is a figure that the trace leaves out."""

    id: int = 0
    name: str | None = None
    compute_major: Count = 0
    compute_minor: Count = 0
    num_sms: Count = 0
    warp_size: Count = 32
    max_threads_per_multiprocessor: Count = 0
    regs_per_block: Count = 0
    regs_per_multiprocessor: Count = 0
    shared_mem_per_multiprocessor: Count = 0


class Distributed(Struct, frozen=True):
    """A process's place in its job."""

    rank: int | None = None
    world_size: int | None = None


class Capture(Struct):
    """The window and the steps that warpwatch recorded, if it took the trace itself."""

    window_start_ns: Count
    window_end_ns: Count
    steps: Count | None = None


class Metadata(Struct):
    """What a trace says about its GPUs, its job and its clock. A reader leaves out what its format lacks."""

    gpus: dict[int, GpuProperties] = {}
    distributed: Distributed = Distributed()
    capture: Capture | None = None
    base_time_ns: int = 0
    damaged: bool = False


@dataclass
class Trace:
    """One file's events, as every reader gives them. A `name` column holds indices into `names`."""

    recording: Recording
    metadata: Metadata
    names: list[str]
    threads: list[str]
    thread_stride: float  # how far apart `position` lays the threads
    host: HostEvents
    gpus: dict[int, GpuEvents]
    counters: dict[tuple[int, str], Samples]
    _name_masks: dict[tuple[str, ...], Column] = field(default_factory=dict)

    def name_contains(self, *parts: str) -> Column:
        """Say, for each name, whether it holds any of the parts."""
        if parts not in self._name_masks:
            holds = [any(part in name for part in parts) for name in self.names]
            self._name_masks[parts] = np.array(holds, dtype=bool)
        return self._name_masks[parts]
