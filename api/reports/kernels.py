"""Ranks kernels across the fleet: each one's share of a workflow's traces, times that workflow's GPU hours."""

from collections import defaultdict
from functools import cache

from ...analysis.trace.names import labels
from ...core.figures.metrics import US_PER_HOUR
from ...core.wire.batch import Origin
from ...core.wire.tracing import FleetKernel, Kernels, KernelUse
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.traces.kernels import (
    KernelName,
    TracedTime,
    heaviest_kernels,
    read_kernel_names,
    sum_kernels,
    traced_times,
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
    by_workflow = _traces_by_workflow(connection, selection, period, hours)
    # Workflows count by their GPU hours, not by how often they were traced. Those without any come last.
    scale = {workflow: hours.get(workflow) or 1e-9 for workflow in by_workflow}
    # A workflow's traces count equally, however long each is.
    weights = {
        one.trace: scale[workflow] / one.gpu_ns / len(traced)
        for workflow, traced in by_workflow.items()
        for one in traced
    }
    renamed = {one.workflow: workflow for workflow, traced in by_workflow.items() for one in traced}
    ranked = heaviest_kernels(connection, weights)
    page = ranked[offset : offset + limit]
    shares, sums = (defaultdict(lambda: defaultdict(float)) for _ in range(2))
    for found in sum_kernels(connection, weights, page):
        workflow = renamed[found.workflow]
        shares[found.kernel][workflow] += found.amounts["total_ns"] / scale[workflow]
        for name, amount in found.amounts.items():
            sums[found.kernel][name] += amount
    names = _labelled(read_kernel_names(connection, page))
    held, covered = sum(hours.values()), sum(hours.get(workflow, 0) for workflow in by_workflow)
    return Kernels(
        **period.dates(),
        gpu_hours=held,
        covered_gpu_hours=covered,
        coverage=covered / held if held else None,
        origins=sorted(origins),
        traces=len(weights),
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


def _traces_by_workflow(
    connection: Connection, selection: Selection, period: Period, hours: dict[str, float]
) -> dict[str, list[TracedTime]]:
    """Return the traces that speak for each workflow. Those of a cold start do only where it has no other."""
    rename, found = cache(read_rules(connection).workflow), defaultdict(list)
    for traced in traced_times(connection, period):
        workflow = rename(traced.workflow)
        if workflow in hours or (workflow and selection in (Selection(), Selection(workflow=workflow))):
            found[workflow].append(traced)
    return {
        workflow: [one for one in traced if not one.is_cold] or traced for workflow, traced in found.items()
    }


def _labelled(names: dict[int, KernelName]) -> dict[int, KernelName]:
    """Labels that were distinct in each trace need not be in the fleet."""
    short = labels(named.name for named in names.values())
    return {n: named._replace(short_name=short[named.name]) for n, named in names.items()}


def _row(
    named: KernelName, shares: dict[str, float], sums: dict[str, float], hours: dict[str, float], held: float
) -> FleetKernel:
    uses = [
        KernelUse(name, round(share, 12), share * hours[name] if name in hours else None)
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
