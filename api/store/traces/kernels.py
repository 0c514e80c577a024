"""Stores each capture's kernels as packed rows of integers, since a ranking sums a million of them."""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from operator import add
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from ....core.report import Kernel, Report
from ....core.text import printable
from ..db.database import content_id, lock
from ..db.upsert import upsert
from ..rollups.periods import Period
from .captures import CaptureKey
from .reading import in_period
from .tables import captures, kernel_amounts, kernel_names, trace_kernels, traces

MAX_NAME = 4096
MAX_NS = 10**15  # keeps a made-up file from overflowing a sum
KERNEL_MEANS = ("occupancy", "measured_sm_efficiency", "measured_active_warps")
# Each mean is a sum weighted by time, with the time for which it is known.
DETAILS = ("runs", *(f"{name}_{part}" for name in KERNEL_MEANS for part in ("sum", "ns")))
_NAMES_LOCK = "kernel names"
_TRACES_AT_ONCE = 250


class KernelName(NamedTuple):
    name: str
    short_name: str
    communication: bool


class KernelRows(NamedTuple):
    """Columns with a row for each kernel of each capture."""

    trace: np.ndarray  # an index into the ids that were asked for
    kernel: np.ndarray
    total_ns: np.ndarray
    details: np.ndarray  # a column for each of `DETAILS`, if they were asked for


class TracedTime(NamedTuple):
    """The GPU time in one trace."""

    trace: str
    workflow: str  # as reported
    user: str
    gpu_ns: int
    is_cold: bool  # mostly a job's start


def traced_gpu_ns(report: Report) -> int:
    """Return the GPU time that a report's kernels are shares of, without warm-up.

    Overlapping streams cannot push those shares past one.
    """
    lengths_us = (
        max(report.judged(gpu).span_us - gpu.account_us.get("warm_up", 0), gpu.kernel_sum_us)
        for gpu in report.devices
        if gpu.kernel_count
    )
    return _whole(sum(lengths_us) * 1000)


def kernel_id(name: str) -> int:
    """Return the id of a kernel, from its name in a report or as stored."""
    return content_id(_storable(name))


def _storable(name: str) -> str:
    return printable(name[:MAX_NAME])


def store_kernels(connection: sa.Connection, key: CaptureKey, kernels: Iterable[Kernel]) -> None:
    """Store a capture's kernels, adding up those of one name."""
    names, sums = {}, defaultdict(lambda: [0.0] * (1 + len(DETAILS)))
    for kernel in kernels:
        number = kernel_id(kernel.name)
        names[number] = (
            number,
            _storable(kernel.name),
            _storable(kernel.short_name),
            int(kernel.communication),
        )
        sums[number] = list(map(add, sums[number], _amounts(kernel)))
    if not sums:
        return
    lock(connection, [_NAMES_LOCK], shared=True)
    upsert(connection, kernel_names, names.values())
    upsert(connection, trace_kernels, ((*key, number) for number in sums))
    times = _packed((number, _whole(amounts[0])) for number, amounts in sums.items())
    details = _packed(map(_whole, amounts[1:]) for amounts in sums.values())
    connection.execute(kernel_amounts.insert().values(**key._asdict(), times=times, details=details))


def _amounts(kernel: Kernel) -> list[float]:
    total_ns = kernel.total_us * 1000
    means = (getattr(kernel, name) for name in KERNEL_MEANS)
    return [
        total_ns,
        kernel.count,
        *(x for mean in means for x in ((0, 0) if mean is None else (mean * total_ns, total_ns))),
    ]


def _whole(value: float) -> int:
    return round(min(max(value, 0), MAX_NS))


def _packed(rows: Iterable[Iterable[int]]) -> bytes:
    values = list(chain.from_iterable(rows))
    return struct.pack(f"<{len(values)}q", *values)


def forget_unused_kernels(connection: sa.Connection) -> None:
    """Delete the names of kernels that no stored trace has."""
    lock(connection, [_NAMES_LOCK])
    unused = sa.select(kernel_names.c.id).except_(sa.select(trace_kernels.c.kernel))
    connection.execute(kernel_names.delete().where(kernel_names.c.id.in_(unused)))


def traced_times(connection: sa.Connection, period: Period) -> list[TracedTime]:
    """Return the traces of the period that hold GPU time, oldest first."""
    cold = sa.func.count(sa.case((captures.c.verdict == "warm_up", 1))) > 0
    named, total = traces.c["id", "workflow", "user"], sa.cast(sa.func.sum(captures.c.gpu_ns), sa.BigInteger)
    query = sa.select(*named, total, cold).join(captures, captures.c.trace == traces.c.id)
    query = query.where(in_period(period), captures.c.gpu_ns > 0).group_by(traces.c.created_ms, *named)
    return list(map(TracedTime._make, connection.execute(query.order_by(traces.c.created_ms, traces.c.id))))


def kernel_rows(
    connection: sa.Connection, ids: Sequence[str], *, details: bool = False
) -> Iterator[KernelRows]:
    """Yield the kernels of these traces, a few traces at a time."""
    index = {trace: number for number, trace in enumerate(ids)}
    query = sa.select(*kernel_amounts.c["trace", "times"], kernel_amounts.c.details if details else sa.null())
    for start in range(0, len(ids), _TRACES_AT_ONCE):
        some = kernel_amounts.c.trace.in_(ids[start : start + _TRACES_AT_ONCE])
        if rows := connection.execute(query.where(some)).all():
            owners, times, more = zip(*rows, strict=True)
            kernel, total_ns = np.frombuffer(b"".join(times), "<i8").reshape(-1, 2).T
            trace = np.repeat([index[owner] for owner in owners], [len(packed) // 16 for packed in times])
            rest = np.frombuffer(b"".join(filter(None, more)), "<i8").reshape(-1, len(DETAILS))
            yield KernelRows(trace, kernel, total_ns, rest)


def read_kernel_names(connection: sa.Connection, ids: Collection[int]) -> dict[int, KernelName]:
    rows = connection.execute(kernel_names.select().where(kernel_names.c.id.in_(ids)))
    return {row.id: KernelName(row.name, row.short_name, bool(row.communication)) for row in rows}
