"""Turn one loaded trace into its report."""

from msgspec.structs import asdict, replace

from ...core.report import Device, Finding, Report
from ...core.text import clean_name
from .activity import Activity
from .host import operator_totals, round_us
from .kernels import rank_kernels
from .model import MEMCPY, MEMSET, PYTHON, Trace
from .ranks import combine
from .rules import communication_bound, cpu_bound, dominant_kernel, few_blocks, tiny_memcpys, too_little_work
from .steps import count_steps
from .verdict import SHORTEST_US, main_devices, notes

# Where savings tie, the more specific cause comes first.
RULES = (tiny_memcpys, few_blocks, too_little_work, dominant_kernel, communication_bound, cpu_bound)
MOST_OPERATORS = 50


def diagnose(trace: Trace) -> Report:
    """Measure each GPU of a trace, run every rule on it, and return the report."""
    operators = operator_totals(trace)
    steps, step_us = count_steps(trace)
    recording = replace(
        trace.recording,
        steps=steps,
        step_us=step_us,
        top_operators=operators[:MOST_OPERATORS],
        host_collectives=[operator for operator in operators if operator.name.startswith("gloo:")],
    )
    report = Report(verdict=None, summary="", traces=[recording])
    findings: dict[int, list[Finding]] = {}
    for number, events in trace.gpus.items():
        active = Activity(trace, number, float(events.start[0]), float(events.end.max()))
        window = Activity(trace, number, 0, recording.window_us)
        report.devices.append(_device(active, window))
        judged = window if recording.captured else active
        if judged.span >= SHORTEST_US:
            findings[number] = [finding for rule in RULES if (finding := rule.check(judged))]
    report.findings = [finding for gpu in main_devices(report) for finding in findings.get(gpu.device, [])]
    report.notes = notes(report, has_stacks=bool((trace.host.kind == PYTHON).any()))
    return combine([report])


def _device(active: Activity, window: Activity) -> Device:
    trace, kinds = active.trace, active.events.kind
    gpu = trace.metadata.gpus.get(active.device)
    return Device(
        **asdict(active.usage),
        device=active.device,
        name=clean_name(gpu.name) if gpu and gpu.name else None,
        rank=trace.recording.rank,
        window=window.usage,
        kernel_count=int(active.kernel.sum()),
        memcpy_count=int((kinds == MEMCPY).sum()),
        memset_count=int((kinds == MEMSET).sum()),
        comm_kernel_count=int(active.communication.sum()),
        kernel_sum_us=round_us(active.length[active.kernel].sum()),
        top_kernels=rank_kernels(active, active.kernel),
    )
