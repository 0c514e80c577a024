"""Ranks kernels across the fleet: each one's share of a workflow's traces, times that workflow's GPU hours."""

from collections import Counter
from functools import cache

import numpy as np

from ...analysis.trace.names import labels
from ...core.figures.metrics import US_PER_HOUR
from ...core.wire.access import Caller
from ...core.wire.batch import Origin
from ...core.wire.tracing import FleetKernel, Kernels, KernelUse
from ..access import may_read_traces_of
from ..store.columns.reading import read_rows
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.traces.kernel_sums import KernelSums, WeightedTrace, heaviest_kernels, sum_kernels
from ..store.traces.kernels import KERNEL_MEANS, KernelName, TracedTime, read_kernel_names, traced_times
from ..store.usage.labels import read_rules
from ..store.usage.sums import Selection

WORKFLOWS_SHOWN = 50


def rank_kernels(
    connection: Connection,
    caller: Caller,
    selection: Selection,
    period: Period,
    limit: int = 50,
    offset: int = 0,
) -> Kernels:
    """Rank the kernels of the period's traces. The selection picks the GPU hours, and with them the workflows."""
    hours, origins = _held_hours(connection, selection, period)
    rename = cache(read_rules(connection).workflow)
    traced = [one._replace(workflow=rename(one.workflow)) for one in traced_times(connection, period)]
    weighting = _Weighting(caller, _speaking(traced, selection, hours), hours)
    ranked = heaviest_kernels(connection, weighting.traces)
    page = ranked[offset : offset + limit]
    sums, names = (
        sum_kernels(connection, weighting.traces, page),
        _labelled(read_kernel_names(connection, page)),
    )
    covered = float(weighting.hours.sum())
    return Kernels(
        **period.dates(),
        gpu_hours=weighting.held,
        covered_gpu_hours=covered,
        coverage=min(1, covered / weighting.held) if weighting.held else None,
        origins=sorted(origins),
        traces=len(weighting.traces),
        traces_without_workflow=sum(not one.workflow for one in traced),
        total=len(ranked),
        rows=[
            weighting.row(names[kernel], sums[kernel])
            for kernel in page
            if kernel in names and kernel in sums
        ],
    )


def _held_hours(
    connection: Connection, selection: Selection, period: Period
) -> tuple[dict[str, float], set[Origin]]:
    rows = read_rows(connection, selection, [period])
    rows = rows.take(np.flatnonzero(rows.held))
    groups = rows.group("workflow")
    hours = (groups.sum(rows["gpu_us"]) / US_PER_HOUR).tolist()
    return dict(zip(rows.values("workflow", groups.examples), hours, strict=True)), set(rows.origins())


def _speaking(traced: list[TracedTime], selection: Selection, hours: dict[str, float]) -> list[TracedTime]:
    """Keep the traces that speak for a selected workflow. Those of a cold start do only where it has no other."""
    needs_no_hours = selection == Selection(workflow=selection.workflow)
    warm = {one.workflow for one in traced if not one.is_cold}
    return [
        one
        for one in traced
        if one.workflow in hours
        or (one.workflow and needs_no_hours and selection.workflow in (None, one.workflow))
        if not (one.is_cold and one.workflow in warm)
    ]


def _labelled(names: dict[int, KernelName]) -> dict[int, KernelName]:
    """Labels that were distinct in each trace need not be in the fleet."""
    short = labels(named.name for named in names.values())
    return {n: named._replace(short_name=short[named.name]) for n, named in names.items()}


class _Weighting:
    """Weighs traces so that their kernels' times add up to GPU hours, and turns such sums into rows."""

    def __init__(self, caller: Caller, traced: list[TracedTime], hours: dict[str, float]) -> None:
        counts = Counter(one.workflow for one in traced)
        self._workflows, self.held = sorted(counts), sum(hours.values())
        self.hours = np.array([hours.get(workflow, 0) for workflow in self._workflows])
        # Workflows count by their GPU hours, not by how often they were traced. Those without any come last.
        self._scale = np.where(self.hours > 0, self.hours, 1e-9)
        self._has_hours = np.array([workflow in hours for workflow in self._workflows])
        group, scale = {workflow: n for n, workflow in enumerate(self._workflows)}, self._scale.tolist()
        # A workflow's traces count equally, however long each is.
        self.traces = [
            WeightedTrace(
                one.trace,
                group[one.workflow],
                scale[group[one.workflow]] / one.gpu_ns / counts[one.workflow],
                may_read_traces_of(caller, one.user),
            )
            for one in traced
        ]

    def row(self, named: KernelName, found: KernelSums) -> FleetKernel:
        sums, shares = found.amounts, found.group_ns / self._scale[found.groups]
        hours, known = shares * self.hours[found.groups], self._has_hours[found.groups]
        shares = shares.round(12)
        order = np.lexsort((-shares, -hours))
        total, example = float(hours.sum()) if known.any() else None, found.examples[order]
        shown = (column[order[:WORKFLOWS_SHOWN]].tolist() for column in (found.groups, shares, hours, known))
        return FleetKernel(
            name=named.name,
            short_name=named.short_name,
            communication=named.communication,
            estimated_gpu_hours=total,
            gpu_hours_share=total / self.held if total is not None and self.held else None,
            mean_us=sums["total_ns"] / (sums["runs"] or 1) / 1000,
            **{
                name: sums[f"{name}_sum"] / sums[f"{name}_ns"] if sums[f"{name}_ns"] else None
                for name in KERNEL_MEANS
            },
            workflow_count=len(order),
            workflows=[
                KernelUse(self._workflows[group], share, estimate if is_known else None)
                for group, share, estimate, is_known in zip(*shown, strict=True)
            ],
            trace=next((self.traces[index].id for index in example[example >= 0][:1]), None),
        )
