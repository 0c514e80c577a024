"""Turn one loaded trace into its report."""

import numpy as np
from msgspec.structs import asdict, replace

from ...core.report import Device, Finding, Report
from ...core.text import clean_name
from .account import account, class_totals
from .activity import STALL_US, Activity
from .blame import UNTRACED, blame_stall, outside_operators
from .host import operator_totals, round_us
from .kernels import rank_kernels
from .model import MEMCPY, MEMSET, PYTHON, SAMPLED, Trace
from .ranks import combine
from .rules import (
    communication_bound,
    cpu_bound,
    dominant_kernel,
    few_blocks,
    host_sync,
    loader,
    no_tensor_cores,
    pipeline_bubble,
    recompile,
    slow_copies,
    tiny_memcpys,
    too_little_work,
    unfused,
    warm_up,
)
from .source import source_during
from .steps import Steps, step_marks, time_steps
from .verdict import SHORTEST_US, main_devices, notes
from .work.classes import WHOLE_GRAPH
from .work.collectives import total_collectives
from .work.operators import rate_operators

# Where savings tie, the more specific cause comes first.
RULES = (
    warm_up,
    recompile,
    host_sync,
    tiny_memcpys,
    slow_copies,
    few_blocks,
    too_little_work,
    no_tensor_cores,
    unfused,
    dominant_kernel,
    pipeline_bubble,
    communication_bound,
    cpu_bound,
)
MOST_OPERATORS = 50


def diagnose(trace: Trace) -> Report:
    """Measure each GPU of a trace, run every rule on it, and return the report."""
    report = Report(verdict=None, summary="", traces=[trace.recording])
    findings: dict[int, list[Finding]] = {}
    warm_ups = [np.zeros((2, 0))]
    for number, events in trace.gpus.items():
        active = Activity(trace, number, float(events.start[0]), float(events.end.max()))
        window = Activity(trace, number, 0, trace.recording.window_us)
        judged = window if trace.recording.captured else active
        report.devices.append(_device(active, window, judged))
        if judged.span >= SHORTEST_US:
            findings[number] = [finding for rule in RULES if (finding := rule.check(judged))]
        gaps = np.flatnonzero(window.warm_up)
        middle = window.gap_start[gaps] + window.late[gaps] / 2
        warm_ups.append(np.stack((middle, window.warm_up[gaps] / len(trace.gpus))))
        del active, window, judged  # a large trace has room for only so many
    steps = time_steps(trace, *np.concatenate(warm_ups, axis=1))
    for gpu in report.devices:
        _add_steps(trace, gpu, steps)
    operators, marks = operator_totals(trace), step_marks(trace)
    outside_us, outside_source = (None, None) if trace.gpus else outside_operators(trace)
    report.traces[0] = replace(
        trace.recording,
        steps=steps.count,
        step_us=steps.mean_us,
        step_spread_us=steps.spread_us,
        timed_steps=steps.timed,
        warm_up_steps=steps.warm_up,
        step_kinds=marks.kinds if marks else {},
        top_operators=operators[:MOST_OPERATORS],
        host_collectives=[operator for operator in operators if operator.name.startswith("gloo:")],
        outside_operators_us=outside_us,
        outside_source=outside_source,
    )
    report.findings = [finding for gpu in main_devices(report) for finding in findings.get(gpu.device, [])]
    if not report.devices and (waiting := loader.check(trace)):
        report.findings.append(waiting)
    sampled = np.array([key[2:] == (SAMPLED,) for key in trace.thread_keys], dtype=bool)
    report.notes = notes(
        report, has_stacks=bool(((trace.host.kind == PYTHON) & ~sampled[trace.host.thread]).any())
    )
    if any(name.startswith(WHOLE_GRAPH) for name in trace.labels):
        report.notes.append(
            "Each CUDA graph counts as one kernel: record with --cuda-graph-trace=node to see inside."
        )
    return combine([report])


def _device(active: Activity, window: Activity, judged: Activity) -> Device:
    kinds = active.events.kind
    return Device(
        **asdict(active.usage),
        device=active.device,
        name=clean_name(active.gpu.name) if active.gpu.name else None,
        rank=active.trace.recording.rank,
        window=window.usage,
        kernel_count=int(active.kernel.sum()),
        memcpy_count=int((kinds == MEMCPY).sum()),
        memset_count=int((kinds == MEMSET).sum()),
        comm_kernel_count=int(active.communication.sum()),
        kernel_sum_us=round_us(active.length[active.kernel].sum()),
        top_kernels=rank_kernels(active, active.kernel),
        class_us=class_totals(active),
        account_us=account(judged),
        operators=rate_operators(active),
        collectives=total_collectives(active),
        longest_idle_in=_longest_idle_in(judged),
    )


def _longest_idle_in(activity: Activity) -> str | None:
    idle = activity.gap - activity.late + activity.blocked
    if idle[gap := int(idle.argmax())] < STALL_US:
        return None
    thread, start, length = (
        column[gap : gap + 1] for column in (activity.thread, activity.gap_start, activity.gap)
    )
    blame = blame_stall(activity.trace, int(thread[0]), float(start[0]), float(start[0] + length[0]))
    source = source_during(activity.trace, thread, start, length, length)
    return source if blame in (UNTRACED, source) else f"{blame}, called from {source}" if source else blame


def _add_steps(trace: Trace, gpu: Device, steps: Steps) -> None:
    """Add the figures of the mean timed step."""
    if not (steps.stretch and steps.timed):
        if trace.recording.captured and steps.count:
            gpu.step_account_us = {part: round_us(us / steps.count) for part, us in gpu.account_us.items()}
        return
    timed = Activity(trace, gpu.device, *steps.stretch)
    gpu.timed, gpu.step_account_us = timed.usage, account(timed, steps.timed)
    whole = trace.gpus[gpu.device]
    middle = (whole.start + whole.end) / 2
    rows = timed.kernel & (middle >= timed.start) & (middle <= timed.end)
    totals, counts = (np.bincount(whole.name[rows], w, len(trace.names)) for w in (timed.length[rows], None))
    numbers = {trace.names[number]: number for number in trace.kernel_names}
    for kernel in gpu.top_kernels:
        kernel.step_us = round_us(totals[numbers[kernel.name]] / steps.timed)
        kernel.step_count = round_us(counts[numbers[kernel.name]] / steps.timed)
