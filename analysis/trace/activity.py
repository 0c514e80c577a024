"""Work out what one GPU ran over one interval, and why nothing ran in between."""

from functools import cached_property

import numpy as np

from ...core.report import Finding, Usage
from . import intervals
from .host import round_us, values_at
from .model import KERNEL, RUNTIME, Column, GpuProperties, Trace
from .source import source_during
from .startup import find_startup
from .syncs import Syncs, find_syncs
from .work.classes import COMMUNICATION, event_classes

STALL_US = 1000
LEAST_GEOMETRY = 0.9  # of kernel time; with less, estimates from launch geometry are unknown


class Activity:
    """One GPU's events and idle gaps over one interval, which is what a rule judges.

    Events are clipped to the interval. Gap i precedes event i, and one more follows the last event.
    """

    def __init__(self, trace: Trace, device: int, start: float, end: float) -> None:
        self.trace, self.device, self.start, self.end = trace, device, start, end
        self.span = end - start  # the length of the interval, which reports give as `span_us`
        whole = trace.gpus[device]
        self.events = events = whole._replace(
            start=whole.start.clip(start, end), end=whole.end.clip(start, end)
        )
        self.length = events.end - events.start
        self.inside = (whole.end >= start) & (whole.start <= end)
        self.kernel = self.inside & (events.kind == KERNEL)
        self.gpu = trace.metadata.gpus.get(device, GpuProperties())
        self.classes = event_classes(trace)[device]
        self.communication = self.kernel & (self.classes == COMMUNICATION)
        self.compute = self.kernel & ~self.communication
        self.gap_start = intervals.furthest_end(events.end, start)
        self.gap = (np.append(events.start, end) - self.gap_start).clip(min=0)
        launched = events.launch[events.launch >= 0]
        self.thread = values_at(
            trace.host.thread, np.append(events.launch, launched[-1] if len(launched) else -1), -1
        )
        self.late, self.blocked = self._host_lateness()
        self.stall = self.late >= STALL_US

    def _host_lateness(self) -> tuple[Column, Column]:
        """How much of each gap passed before its launch, and how much of that in waiting for some GPU."""
        host, launch = self.trace.host, self.events.launch
        ready = np.append(values_at(host.end, launch, -np.inf), self._next_unseen_launch())
        ready[0] = values_at(host.start, launch[:1], -np.inf)[0]
        late = (ready - self.gap_start).clip(0, self.gap)
        if not self.trace.recording.captured:  # Kineto's window may open before it records the host
            late[0] = min(late[0], max(0, ready[0] - host.start.min(initial=np.inf)))
        waits = np.flatnonzero((host.kind == RUNTIME) & self.trace.name_contains("Synchronize")[host.name])
        wait_start, since = host.position[waits], self.gap_start + self.thread * self.trace.thread_stride
        blocked = intervals.overlap(
            wait_start, wait_start + host.end[waits] - host.start[waits], since, since + late
        )
        # At a recording's edges, a waiting host means that the GPU ran work which the trace missed.
        late[[0, -1]] -= blocked[[0, -1]]
        blocked[[0, -1]] = 0
        late = late.clip(min=0)
        return late, blocked.clip(0, late)

    def _next_unseen_launch(self) -> float:
        """The first launch, after this GPU's last, whose work is not in the trace."""
        host = self.trace.host
        if not (self.events.launch >= 0).any():
            return -np.inf
        unseen = (host.kind == RUNTIME) & self.trace.name_contains("LaunchKernel", "GraphLaunch")[host.name]
        for events in self.trace.gpus.values():
            unseen[events.launch[events.launch >= 0]] = False
        last = values_at(host.end, self.events.launch, -np.inf).max()
        return float(host.start[unseen & (host.start >= last)].min(initial=np.inf))

    @cached_property
    def recompile(self) -> Column:
        """Return how much of each gap the host spent compiling or loading code, past warm-up."""
        return find_startup(self.trace).again.during(self.gap_start, self.late - self.blocked)

    @cached_property
    def warm_up(self) -> Column:
        """Return how much of each gap the host spent on what it does only once."""
        late = self.late - self.blocked
        return find_startup(self.trace).once.during(self.gap_start, self.late).clip(max=late - self.recompile)

    @property
    def host_work(self) -> Column:
        """Return how much of each gap the host was late for its own work: not waiting, loading or compiling."""
        return (self.late - self.blocked - self.warm_up - self.recompile).clip(min=0)

    @cached_property
    def syncs(self) -> Syncs:
        """Return how much of each gap follows from the host having waited for this GPU."""
        return find_syncs(self)

    @cached_property
    def exposed_communication(self) -> Column:
        """Return what each communication kernel adds to the time in which nothing computes."""
        return self.exposed(self.communication, self.compute)

    def exposed(self, rows: Column, behind: Column) -> Column:
        """Return what each event in `rows` adds to the time in which none of those in `behind` runs."""
        start, end = self.events.start, self.events.end
        added = intervals.added_length(start[rows], end[rows])
        return (added - intervals.overlap(start[behind], end[behind], end[rows] - added, end[rows])).clip(
            min=0
        )

    def source_of_events(self, weights: Column) -> str | None:
        """Name the user's function that launched most of the events' weight, if the trace has stacks."""
        rows, host = np.flatnonzero(weights), self.trace.host
        call = np.where(self.events.launch[rows] >= 0, self.events.launch[rows], self.events.operator[rows])
        start, end = values_at(host.start, call, 0), values_at(host.end, call, 0)
        return source_during(self.trace, values_at(host.thread, call, -1), start, end - start, weights[rows])

    def source_of_gaps(self, weights: Column) -> str | None:
        """Name the user's function that ran for most of the gaps' weight, if the trace has stacks."""
        return source_during(self.trace, self.thread, self.gap_start, self.late, weights)

    def longest_gap(self, weights: Column) -> tuple[float, float]:
        """Return the start of the gap that weighs most, and when the host launched the work that ends it."""
        gap = int(weights.argmax())
        return self.gap_start[gap], self.gap_start[gap] + self.late[gap]

    def union(self, rows: Column) -> float:
        """Return the time during which any of these events ran."""
        return intervals.union(self.events.start[rows], self.events.end[rows])

    def weighted_mean(self, column: Column, rows: Column) -> float | None:
        """Average a column over these events by their length, or return None if too few have it."""
        known = rows & np.isfinite(column)
        time = self.length[known].sum()
        if time <= 0 or time < LEAST_GEOMETRY * self.length[rows].sum():
            return None
        return round(float((column[known] * self.length[known]).sum() / time), 6)

    def _mean_over_interval(self, column: Column, rows: Column, scale: float = 1) -> float | None:
        usual = self.weighted_mean(column, rows)
        if usual is None:
            return None
        weights = np.nan_to_num(column[rows], nan=usual)
        return round(
            scale
            * intervals.capped_integral(self.events.start[rows], self.events.end[rows], weights)
            / self.span,
            6,
        )

    def empty_sm_time(self, rows: Column) -> Column:
        """Return, for each kernel in `rows`, the time by which it would shrink if it could use the idle SMs."""
        events, kernel = self.events, self.kernel
        if not rows.any():
            return np.zeros(0)
        fill = np.where(self.communication, 1, np.nan_to_num(events.sm_fill, nan=1))
        times, total = intervals.running_weight(events.start[kernel], events.end[kernel], fill[kernel])
        _, sharers = intervals.running_weight(
            events.start[kernel], events.end[kernel], rows[kernel].astype(float)
        )
        lost = np.append(0, np.cumsum(np.diff(times) * (1 - total.clip(0, 1)) / sharers.clip(min=1)))
        return lost[times.searchsorted(events.end[rows])] - lost[times.searchsorted(events.start[rows])]

    def densest(self, weights: Column, events: int = 50) -> tuple[float, float]:
        """Return the start and end of the run of consecutive events that weighs most."""
        events = min(events, len(weights))
        totals = np.append(0, np.cumsum(weights))
        first = int((totals[events:] - totals[:-events]).argmax())
        return self.events.start[first], self.events.end[first : first + events].max()

    @cached_property
    def usage(self) -> Usage:
        """Total the interval's busy and idle time by cause."""
        events, tracks = self.events, self.trace.counters
        busy, kernels, compute = self.union(self.inside), self.union(self.kernel), self.union(self.compute)
        warp_slots = self.gpu.max_threads_per_multiprocessor / 32
        return Usage(
            start_us=round_us(self.start),
            span_us=round_us(self.span),
            busy_us=round_us(busy),
            idle_us=round_us(max(0, self.span - busy)),
            compute_us=round_us(compute),
            copy_us=round_us(self.union(events.kind != KERNEL)),
            exposed_copy_us=round_us(max(0, busy - kernels)),
            communication_us=round_us(self.union(self.communication)),
            exposed_communication_us=round_us(max(0, kernels - compute)),
            host_late_us=round_us(self.late.sum()),
            stall_us=round_us(self.late[self.stall].sum()),
            launch_gap_us=round_us(self.late[~self.stall].sum()),
            other_idle_us=round_us((self.gap - self.late).sum()),
            sm_efficiency=self._mean_over_interval(events.sm_fill, self.compute),
            occupancy=self.weighted_mean(events.occupancy, self.kernel),
            active_warps=self._mean_over_interval(events.occupancy, self.kernel, warp_slots),
            measured_sm_efficiency=intervals.sample_mean(
                tracks.get((self.device, "SM efficiency")), self.start, self.end
            ),
            measured_active_warps=intervals.sample_mean(
                tracks.get((self.device, "Active warps")), self.start, self.end
            ),
        )

    def finding(
        self,
        pattern: str,
        evidence: str,
        blame: str,
        where: tuple[float, float],
        fix: str,
        saving: float,
        source: str | None = None,
        **figures: float,
    ) -> Finding:
        """Build a finding for this GPU. Its saving is capped at the length of the interval."""
        saving = min(saving, self.span)
        return Finding(
            pattern=pattern,
            evidence=evidence,
            figures={name: round(float(value), 6) for name, value in figures.items()},
            blame=blame,
            source=source,
            start_us=round_us(where[0]),
            end_us=round_us(where[1]),
            fix=fix,
            max_saving_us=round_us(saving),
            max_saving_share=round(float(saving / self.span), 6),
            device=self.device,
            rank=self.trace.recording.rank,
        )
