"""Ranks kernels across the fleet: each one's share of a workflow's traces, times that workflow's GPU hours."""

from collections import Counter, defaultdict

from ...core.figures.metrics import US_PER_HOUR
from ...core.wire.batch import Origin
from ...core.wire.tracing import FleetKernel, Kernels, KernelUse
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.traces.kernels import (
    KernelName,
    heaviest_kernels,
    read_kernel_names,
    sum_kernels,
    traced_workflows,
)
from ..store.traces.tables import KERNEL_MEANS
from ..store.usage.labels import read_rules
from ..store.usage.sums import Selection, grouped_sums

WORKFLOWS_SHOWN = 50


def rank_kernels(
    connection: Connection, selection: Selection, period: Period, limit: int = 50, offset: int = 0
) -> Kernels:
    """Rank the kernels of the period's traces. The selection picks the GPU hours, and with them the workflows."""
    hours, origins = _held_hours(connection, selection, period)
    renamed, traced_ns, trace_count = _traced_time(connection, selection, period, hours)
    # Workflows count by their GPU hours, not by how often they were traced. Those without any come last.
    weights = {
        name: (hours.get(workflow) or 1e-9) / traced_ns[workflow] for name, workflow in renamed.items()
    }
    ranked = heaviest_kernels(connection, period, weights)
    page = ranked[offset : offset + limit]
    shares, sums = (defaultdict(lambda: defaultdict(float)) for _ in range(2))
    for found in sum_kernels(connection, period, page):
        if workflow := renamed.get(found.workflow):
            shares[found.kernel][workflow] += found.amounts["total_ns"] / traced_ns[workflow]
            for name, amount in found.amounts.items():
                sums[found.kernel][name] += amount * weights[found.workflow]
    names = read_kernel_names(connection, page)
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


def _held_hours(
    connection: Connection, selection: Selection, period: Period
) -> tuple[dict[str, float], set[Origin]]:
    hours, origins = defaultdict(float), set()
    for (workflow, origin), gpu_us, *_ in grouped_sums(
        connection, selection, period, ["workflow", "origin"], width=0
    ):
        if workflow:
            hours[workflow] += gpu_us / US_PER_HOUR
            origins.add(origin)
    return dict(hours), origins


def _traced_time(
    connection: Connection, selection: Selection, period: Period, hours: dict[str, float]
) -> tuple[dict[str, str], Counter[str], int]:
    """Return each reported name's workflow, each workflow's traced GPU time, and the number of traces."""
    rules, renamed, traced_ns, count = read_rules(connection), {}, Counter[str](), 0
    for traced in traced_workflows(connection, period):
        workflow = rules.workflow(traced.workflow)
        if workflow in hours or (workflow and selection in (Selection(), Selection(workflow=workflow))):
            renamed[traced.workflow] = workflow
            traced_ns[workflow] += traced.gpu_ns
            count += traced.traces
    return renamed, traced_ns, count


def _row(
    named: KernelName, shares: dict[str, float], sums: dict[str, float], hours: dict[str, float], held: float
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
        communication=named.communication,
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
