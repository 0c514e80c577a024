"""A loaded trace, as columns. Times are microseconds from the start of the recording window."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ...core.report import Recording
from .names import labels

Column = NDArray[Any]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Result = TypeVar("Result")

# Kinds of event
OPERATOR, ANNOTATION, PYTHON, RUNTIME, KERNEL, MEMCPY, MEMSET = range(7)
SAMPLED = "sampled"  # ends the key of a thread that holds only the sampled stacks of another


class HostEvents(NamedTuple):
    """What the host's threads ran, as columns.

    Sorted by thread, then start, with an event before those inside it.
    """

    start: Column
    end: Column
    name: Column
    kind: Column
    thread: Column
    detail: Column  # into Trace.details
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
    detail: Column  # into Trace.details
    blocks: Column
    sm_fill: Column  # blocks / SMs, at most 1
    occupancy: Column

    def pick(self, rows: Column) -> Self:
        """Return just these rows."""
        return self._make(column[rows] for column in self)


class Overhead(NamedTuple):
    """What the driver or the profiler did for itself, such as loading a module. It is on no thread."""

    start: Column
    end: Column
    name: Column


class Call(Struct):
    """An operator's recorded inputs. A list that the trace lacks is empty."""

    operator: str
    dims: list[list[Count]]
    types: list[str] = []
    values: list[str] = []  # of the inputs that are not tensors, as Python prints them


class Message(Struct):
    """What a collective sent, and among whom. Zero is a figure that the trace leaves out."""

    collective: str
    in_elements: Annotated[int, Meta(ge=0, le=2**56)] = 0
    out_elements: Annotated[int, Meta(ge=0, le=2**56)] = 0
    dtype: str = ""
    group_size: Count = 0
    group: str = ""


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
    framework: str = "torch"  # or "jax", or "cuda" for any other program; it words the fixes


@dataclass
class Trace:
    """One file's events, as every reader gives them. A `name` column holds indices into `names`."""

    recording: Recording
    metadata: Metadata
    names: list[str]
    threads: list[str]
    thread_keys: list[tuple[Hashable, ...]]  # each starts with a process and a thread id
    thread_stride: float  # how far apart `position` lays the threads
    host: HostEvents
    gpus: dict[int, GpuEvents]
    counters: dict[tuple[int, str], Samples]
    overhead: Overhead
    details: list[Call | Message | None]  # None for one that could not be read
    memo: dict[Hashable, Any] = field(default_factory=dict)

    def name_contains(self, *parts: str) -> Column:
        """Say, for each name, whether it holds any of the parts."""
        return self.name_matches(re.compile("|".join(map(re.escape, parts))))

    def name_matches(self, pattern: re.Pattern[str]) -> Column:
        """Say, for each name, whether the pattern is found in its first 1,024 characters."""
        if pattern not in self.memo:
            found = [pattern.search(name, 0, 1024) is not None for name in self.names]
            self.memo[pattern] = np.array(found, dtype=bool)
        return self.memo[pattern]

    @cached_property
    def kernel_names(self) -> list[int]:
        """List the names that kernels have."""
        used = np.zeros(len(self.names), dtype=bool)
        for events in self.gpus.values():
            used[events.name[events.kind == KERNEL]] = True
        return np.flatnonzero(used).tolist()

    @cached_property
    def labels(self) -> dict[str, str]:
        """Map each kernel's name to a short one that no other has."""
        return labels(self.names[name] for name in self.kernel_names)


def once_per_trace(work: Callable[[Trace], Result]) -> Callable[[Trace], Result]:
    """Keep a function's result with its trace, since several GPUs and rules ask for it."""

    @wraps(work)
    def remembered(trace: Trace) -> Result:
        if work not in trace.memo:
            trace.memo[work] = work(trace)
        return trace.memo[work]

    return remembered
