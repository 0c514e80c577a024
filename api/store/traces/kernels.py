"""Stores each capture's kernels, and sums them over traces."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from operator import add
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from ....core.report import Kernel, Report
from ....core.text import printable
from ..db.database import content_id, is_postgres, lock
from ..db.upsert import upsert
from ..rollups.periods import Period
from .captures import CaptureKey
from .reading import in_period
from .tables import KERNEL_MEANS, captures, kernel_names, trace_kernels, traces

MAX_NAME = 4096
MAX_NS = 10**15  # keeps a made-up file from overflowing a sum
_NAMES_LOCK = "kernel names"
_AMOUNTS = [column for column in trace_kernels.c if not column.primary_key]


class KernelName(NamedTuple):
    name: str
    short_name: str
    communication: bool


class KernelSums(NamedTuple):
    """One kernel in one workflow's traces."""

    kernel: int
    workflow: str  # as reported, before the operator's rules
    amounts: dict[str, float]  # `total_ns`, `runs`, and `NAME_sum` and `NAME_ns` for each of `KERNEL_MEANS`


class TracedTime(NamedTuple):
    """The GPU time in one trace."""

    trace: str
    workflow: str  # as reported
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


def store_kernels(connection: sa.Connection, key: CaptureKey, kernels: Iterable[Kernel]) -> None:
    """Store a capture's kernels, adding up those of one name."""
    names, sums = {}, defaultdict(lambda: [0.0] * len(_AMOUNTS))
    for kernel in kernels:
        name, short_name = (printable(text[:MAX_NAME]) for text in (kernel.name, kernel.short_name))
        kernel_id = content_id(name)
        names[kernel_id] = (kernel_id, name, short_name, int(kernel.communication))
        sums[kernel_id] = list(map(add, sums[kernel_id], _amounts(kernel)))
    lock(connection, [_NAMES_LOCK], shared=True)
    upsert(connection, kernel_names, names.values())
    upsert(
        connection, trace_kernels, ((*key, kernel, *map(_whole, amounts)) for kernel, amounts in sums.items())
    )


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


def forget_unused_kernels(connection: sa.Connection) -> None:
    """Delete the names of kernels that no stored trace has."""
    lock(connection, [_NAMES_LOCK])
    unused = sa.select(kernel_names.c.id).except_(sa.select(trace_kernels.c.kernel))
    connection.execute(kernel_names.delete().where(kernel_names.c.id.in_(unused)))


def traced_times(connection: sa.Connection, period: Period) -> list[TracedTime]:
    """Return the traces of the period that hold GPU time."""
    cold = sa.func.count(sa.case((captures.c.verdict == "warm_up", 1))) > 0
    query = sa.select(traces.c.id, traces.c.workflow, _total(captures.c.gpu_ns), cold)
    query = query.join(captures, captures.c.trace == traces.c.id).where(
        in_period(period), captures.c.gpu_ns > 0
    )
    return list(map(TracedTime._make, connection.execute(query.group_by(traces.c.id, traces.c.workflow))))


def _weights(connection: sa.Connection, by_trace: dict[str, float]) -> sa.TableValuedAlias:
    """The database does the weighting, so that few rows come back."""
    encoded = msgspec.json.encode(by_trace).decode()
    if is_postgres(connection):
        each = sa.func.json_each_text(sa.cast(sa.literal(encoded, sa.Text), sa.JSON))
    else:
        each = sa.func.json_each(encoded)
    return each.table_valued("key", "value")


def heaviest_kernels(connection: sa.Connection, weights: dict[str, float]) -> list[int]:
    """Return the ids of kernels, ordered by their time multiplied by each trace's weight."""
    weight = _weights(connection, weights)
    hours = sa.func.sum(trace_kernels.c.total_ns * sa.cast(weight.c.value, sa.Double))
    query = sa.select(trace_kernels.c.kernel).select_from(weight)
    query = query.join(trace_kernels, trace_kernels.c.trace == weight.c.key)
    return list(
        connection.scalars(
            query.group_by(trace_kernels.c.kernel).order_by(hours.desc(), trace_kernels.c.kernel)
        )
    )


def sum_kernels(
    connection: sa.Connection, weights: dict[str, float], ids: Collection[int]
) -> list[KernelSums]:
    """Sum these kernels' amounts, multiplied by each trace's weight, workflow by workflow."""
    weight = _weights(connection, weights)
    keys, names = (trace_kernels.c.kernel, traces.c.workflow), [column.name for column in _AMOUNTS]
    sums = (sa.func.sum(column * sa.cast(weight.c.value, sa.Double)) for column in _AMOUNTS)
    query = sa.select(*keys, *sums).select_from(weight).join(traces, traces.c.id == weight.c.key)
    query = query.join(trace_kernels, trace_kernels.c.trace == traces.c.id)
    query = query.where(trace_kernels.c.kernel.in_(ids)).group_by(*keys)
    return [
        KernelSums(kernel, workflow, dict(zip(names, amounts, strict=True)))
        for kernel, workflow, *amounts in map(tuple, connection.execute(query).all())
    ]


def read_kernel_names(connection: sa.Connection, ids: Collection[int]) -> dict[int, KernelName]:
    rows = connection.execute(kernel_names.select().where(kernel_names.c.id.in_(ids)))
    return {row.id: KernelName(row.name, row.short_name, bool(row.communication)) for row in rows}


def _total(column: sa.Column) -> sa.ColumnElement[int]:
    return sa.cast(sa.func.sum(column), sa.BigInteger)
