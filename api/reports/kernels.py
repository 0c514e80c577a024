"""Kernels across the fleet: each one's share of a workflow's traces, times that workflow's GPU hours."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import add

import msgspec
import sqlalchemy as sa

from ...core.figures.metrics import US_PER_HOUR
from ...core.report import Kernel, Report
from ...core.text import printable
from ...core.wire.batch import Origin
from ...core.wire.tracing import FleetKernel, Kernels, KernelUse
from ..store.db.database import content_id, is_postgres, lock
from ..store.db.upsert import upsert
from ..store.rollups.periods import Period
from ..store.traces.captures import Key
from ..store.traces.tables import KERNEL_MEANS, captures, kernel_names, trace_kernels, traces
from ..store.usage.labels import read_rules
from ..store.usage.sums import Selection, grouped_sums
from .traces import in_period

MAX_NAME = 4096
MAX_NS = 10**15  # keeps a made-up file from overflowing a sum
WORKFLOWS_SHOWN = 50
NAMES_LOCK = "kernel names"
_KEYS = (trace_kernels.c.kernel, traces.c.workflow)
_AMOUNTS = [column for column in trace_kernels.c if not column.primary_key]


def traced_gpu_ns(report: Report) -> int:
    """The GPU time that a report's kernels are shares of. Overlapping streams cannot push those past one."""
    spans = (max(report.judged(gpu).span_us, gpu.kernel_sum_us) for gpu in report.devices if gpu.kernel_count)
    return _whole(sum(spans) * 1000)


def store_kernels(connection: sa.Connection, key: Key, kernels: Iterable[Kernel]) -> None:
    names, sums = {}, defaultdict(lambda: [0.0] * len(_AMOUNTS))
    for kernel in kernels:
        name, short_name = (printable(text[:MAX_NAME]) for text in (kernel.name, kernel.short_name))
        kernel_id = content_id(name)
        names[kernel_id] = (kernel_id, name, short_name, int(kernel.communication))
        sums[kernel_id] = list(map(add, sums[kernel_id], _amounts(kernel)))
    lock(connection, [NAMES_LOCK], shared=True)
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


def rank_kernels(
    connection: sa.Connection, selection: Selection, period: Period, limit: int = 50, offset: int = 0
) -> Kernels:
    """From the traces taken in the period. The selection picks the GPU hours, and with them the workflows."""
    hours, origins = _held_hours(connection, selection, period)
    renamed, traced_ns, trace_count = _traced_workflows(connection, selection, period, hours)
    # Workflows count by their GPU hours, not by how often they were traced. Those without any come last.
    weights = {
        name: (hours.get(workflow) or 1e-9) / traced_ns[workflow] for name, workflow in renamed.items()
    }
    ranked = _ranked(connection, period, weights)
    page = ranked[offset : offset + limit]
    shares, sums = defaultdict(Counter), defaultdict(Counter)
    details = _kernel_rows(period, *map(_total, _AMOUNTS)).where(trace_kernels.c.kernel.in_(page))
    for kernel, reported, *amounts in connection.execute(details.group_by(*_KEYS)).all():
        if workflow := renamed.get(reported):
            shares[kernel][workflow] += amounts[0] / traced_ns[workflow]
            for column, amount in zip(_AMOUNTS, amounts, strict=True):
                sums[kernel][column.name] += amount * weights[reported]
    names = {
        row.id: row for row in connection.execute(kernel_names.select().where(kernel_names.c.id.in_(page)))
    }
    held, covered = sum(hours.values()), sum(hours.get(workflow, 0) for workflow in traced_ns)
    return Kernels(
        **period.dates(),
        gpu_hours=held,
        covered_gpu_hours=covered,
        coverage=covered / held if held else None,
        origins=sorted(origins),
        traces=trace_count,
        total=len(ranked),
        rows=[
            _row(names[kernel], shares[kernel], sums[kernel], hours, held)
            for kernel in page
            if kernel in names
        ],
    )


def _ranked(connection: sa.Connection, period: Period, weights: dict[str, float]) -> list[int]:
    """The database does the weighting, so that only one row for each kernel comes back."""
    encoded = msgspec.json.encode(weights).decode()
    if is_postgres(connection):
        each = sa.func.json_each_text(sa.cast(sa.literal(encoded, sa.Text), sa.JSON))
    else:
        each = sa.func.json_each(encoded)
    weight = each.table_valued("key", "value")
    hours = sa.func.sum(trace_kernels.c.total_ns * sa.cast(weight.c.value, sa.Double))
    query = (
        sa.select(trace_kernels.c.kernel).select_from(weight).join(traces, traces.c.workflow == weight.c.key)
    )
    query = query.join(trace_kernels, trace_kernels.c.trace == traces.c.id).where(in_period(period))
    return list(
        connection.scalars(
            query.group_by(trace_kernels.c.kernel).order_by(hours.desc(), trace_kernels.c.kernel)
        )
    )


def _held_hours(
    connection: sa.Connection, selection: Selection, period: Period
) -> tuple[dict[str, float], set[Origin]]:
    hours, origins = defaultdict(float), set()
    for (workflow, origin), gpu_us, *_ in grouped_sums(
        connection, selection, period, ["workflow", "origin"], width=0
    ):
        if workflow:
            hours[workflow] += gpu_us / US_PER_HOUR
            origins.add(origin)
    return dict(hours), origins


def _traced_workflows(
    connection: sa.Connection, selection: Selection, period: Period, hours: dict[str, float]
) -> tuple[dict[str, str], Counter[str], int]:
    """Each reported name's workflow, each workflow's traced GPU time, and the number of traces."""
    query = sa.select(traces.c.workflow, _total(captures.c.gpu_ns), sa.func.count(traces.c.id.distinct()))
    query = query.join(captures, captures.c.trace == traces.c.id).where(
        in_period(period), captures.c.gpu_ns > 0
    )
    rules, renamed, traced_ns, count = read_rules(connection), {}, Counter[str](), 0
    for reported, gpu_ns, trace_count in connection.execute(query.group_by(traces.c.workflow)):
        workflow = rules.workflow(reported)
        if workflow in hours or (workflow and selection in (Selection(), Selection(workflow=workflow))):
            renamed[reported] = workflow
            traced_ns[workflow] += gpu_ns
            count += trace_count
    return renamed, traced_ns, count


def _kernel_rows(period: Period, *columns: sa.ColumnElement) -> sa.Select:
    query = sa.select(*_KEYS, *columns).join_from(traces, trace_kernels, trace_kernels.c.trace == traces.c.id)
    return query.where(in_period(period))


def _total(column: sa.Column) -> sa.ColumnElement[int]:
    return sa.cast(sa.func.sum(column), sa.BigInteger)


def _row(
    named: sa.Row, shares: Counter[str], sums: Counter[str], hours: dict[str, float], held: float
) -> FleetKernel:
    uses = [
        KernelUse(name, share, share * hours[name] if name in hours else None)
        for name, share in shares.items()
    ]
    uses.sort(key=lambda use: (-(use.estimated_gpu_hours or 0), -use.share, use.workflow))
    known = [use.estimated_gpu_hours for use in uses if use.estimated_gpu_hours is not None]
    return FleetKernel(
        name=named.name,
        short_name=named.short_name,
        communication=bool(named.communication),
        estimated_gpu_hours=sum(known) if known else None,
        gpu_hours_share=sum(known) / held if known and held else None,
        mean_us=sums["total_ns"] / (sums["runs"] or 1) / 1000,
        **{
            name: sums[f"{name}_sum"] / sums[f"{name}_ns"] if sums[f"{name}_ns"] else None
            for name in KERNEL_MEANS
        },
        workflow_count=len(uses),
        workflows=uses[:WORKFLOWS_SHOWN],
    )
