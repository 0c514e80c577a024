"""Give a report its verdict, the sentence that backs it, and notes on how far to trust it."""

from collections import defaultdict
from collections.abc import Iterator

from ...core import display
from ...core.report import LOSSES, PARTS, Device, Recording, Report
from .wording import count, share, time

SHORTEST_US = 1000
MOSTLY_IDLE = 0.05
LEAST_BUSY = 0.8
LEAST_COMPUTE = 0.75
LEAST_LISTED = 0.03  # of the time, for a loss to be named in a summary
LEAST_SM_EFFICIENCY = 0.4
MOST_LATE_AT_EDGES = 0.4  # of the window
BYSTANDER = 0.01  # of the busiest GPU's busy time
SHORT_US = 20_000
LONG_EDGE = 0.1  # of the window


def main_devices(report: Report) -> list[Device]:
    """List the GPUs worth judging, without any that a process merely touches while it works on another."""
    busiest = defaultdict(float)
    for gpu in report.devices:
        busiest[gpu.trace] = max(busiest[gpu.trace], gpu.busy_us)
    return [gpu for gpu in report.devices if gpu.busy_us >= BYSTANDER * busiest[gpu.trace]]


def conclude(report: Report) -> tuple[str | None, str]:
    """Return a report's verdict and its summary."""
    if report.findings:
        worst = report.findings[0]
        where = f" on {place}" if (place := report.place(worst.trace, worst.device)) else ""
        saving = f"{time(worst.max_saving_us)}, {share(worst.max_saving_share)} of the time"
        source = f", in {worst.source}" if worst.source and worst.source not in worst.blame else ""
        return worst.pattern, f"Look at {worst.blame}{where}{source}. A fix can save up to {saving}."
    if not report.devices:
        return None, _without_gpu(report.traces[0])
    gpus = main_devices(report)
    if doubt := next(filter(None, (_doubt(report, gpu) for gpu in gpus)), None):
        return "inconclusive", doubt
    busy = min(report.judged(gpu).busy_us / _seen_us(report, gpu) for gpu in gpus)
    who = "The GPU is busy" if len(gpus) == 1 else "Every GPU is busy at least"
    losses = _losses(min(gpus, key=lambda gpu: report.judged(gpu).compute_us / _seen_us(report, gpu)))
    return "healthy", f"{who} {share(busy)} of the time, and no known pattern costs much.{losses}"


def _losses(gpu: Device) -> str:
    """A sentence that names where a GPU's time goes when it does not compute, or nothing."""
    whole = sum(gpu.account_us.values())
    lost = sorted(((gpu.account_us.get(part, 0), PARTS[part]) for part in LOSSES), reverse=True)
    listed = [f"{name} {share(us, whole)}" for us, name in lost if us and us >= LEAST_LISTED * whole]
    return f" Its largest losses: {', '.join(listed)}." if listed else ""


def _without_gpu(trace: Recording) -> str:
    what = "The part that could be read" if trace.truncated else "The trace"
    busiest = "".join(
        f" The host spends most in {op.name} ({time(op.self_us)}{f' on {op.threads} threads' * (op.threads > 1)})."
        for op in trace.top_operators[:1]
    )
    if (outside := trace.outside_operators_us or 0) > sum(op.self_us for op in trace.top_operators[:1]):
        where = f", most of all in {trace.outside_source}" if trace.outside_source else ""
        busiest = f" The host spends {share(outside, trace.window_us)} of it outside any operator{where}."
    return f"{what} holds no GPU work in its {time(trace.window_us)}.{busiest}"


def backlog_us(report: Report, gpu: Device) -> float:
    """Return how long a capture's first work queued behind work launched too early to be recorded."""
    return max(0, min(gpu.start_us, report.judged(gpu).other_idle_us - gpu.other_idle_us))


def _seen_us(report: Report, gpu: Device) -> float:
    judged_us = report.judged(gpu).span_us
    return max(judged_us / 2, judged_us - backlog_us(report, gpu))


def _doubt(report: Report, gpu: Device) -> str | None:
    """Why a GPU without findings still cannot be called healthy."""
    use, window = report.judged(gpu), gpu.window
    who = f"On {place}, the GPU" if (place := report.place(gpu.trace, gpu.device)) else "The GPU"
    if use.span_us < SHORTEST_US:
        return f"{who} has only {time(use.span_us)} of activity, too little to judge: record for longer."
    if window.host_late_us - use.host_late_us > MOST_LATE_AT_EDGES * window.span_us:
        return (
            f"{who} is busy for only {share(window.busy_us, window.span_us)} of the recording: it waits for "
            "the host before its first event or after its last. Record several steps to see whether that "
            "recurs."
        )
    if use.busy_us < MOSTLY_IDLE * use.span_us and use.host_late_us > use.other_idle_us:
        return (
            f"{who} is busy for only {share(use.busy_us, use.span_us)} of the time, with "
            f"{count(gpu.kernel_count, 'kernel')}: too little to judge. Record several steps after warm-up."
        )
    idle = use.busy_us < LEAST_BUSY * _seen_us(report, gpu)
    if idle and gpu.account_us.get("other_idle", use.idle_us) >= use.idle_us / 2:
        longest = f" In the longest gap, the host is in {gpu.longest_idle_in}." if gpu.longest_idle_in else ""
        return (
            f"{who} is idle {share(use.idle_us, use.span_us)} of the time, but the trace does not show a "
            f"late host. It may wait for another GPU or process, or run work that was not recorded.{longest}"
        )
    if idle or use.compute_us < LEAST_COMPUTE * _seen_us(report, gpu):
        return (
            f"{who} computes for only {share(use.compute_us, use.span_us)} of the time, though no one "
            f"cause is large enough for a finding.{_losses(gpu)}"
        )
    efficiency = use.sm_efficiency if use.measured_sm_efficiency is None else use.measured_sm_efficiency
    if efficiency is not None and efficiency < LEAST_SM_EFFICIENCY:
        return (
            f"{who} is busy, yet its SM efficiency is {share(efficiency)} and no known pattern explains that."
        )
    return None


def notes(report: Report, has_stacks: bool) -> list[str]:
    """List what a reader should know before trusting one trace's report."""
    [trace] = report.traces
    found = [*_damage(trace), *_coverage(trace), *_edges(report)]
    if trace.warm_up_steps:
        found.append(f"The step time leaves out {count(trace.warm_up_steps, 'step')} for warm-up.")
    patterns = {finding.pattern for finding in report.findings}
    if has_stacks and patterns & {"cpu_bound", "too_little_work", "host_sync"} and report.devices:
        found.append("Recording Python stacks slows the host and widens the gaps: confirm without them.")
    if patterns and report.devices and max(report.judged(gpu).span_us for gpu in report.devices) < SHORT_US:
        found.append("The GPU's work spans under 20 ms, where the profiler's own cost weighs heavily.")
    return found


def _edges(report: Report) -> Iterator[str]:
    gpus, least = main_devices(report), LONG_EDGE * report.traces[0].window_us
    if (backlog := max((backlog_us(report, gpu) for gpu in gpus), default=0)) > least:
        yield f"The first {time(backlog)} counts as idle, but the GPU probably ran work queued earlier."
    late = min((gpu.window.host_late_us - report.judged(gpu).host_late_us for gpu in gpus), default=0)
    if late > 2 * least:
        yield f"The findings leave out {time(late)} of waiting for the host, before or after the GPU's span."


def _damage(trace: Recording) -> Iterator[str]:
    if trace.truncated:
        yield f"The file is truncated: {count(trace.events, 'event')} read, and whatever followed is lost."
    if trace.dropped_events:
        size = f" ({display.size(trace.dropped_bytes)})" if trace.dropped_bytes else ""
        yield f"Dropped {count(trace.dropped_events, 'unreadable event')}{size}."
    if trace.repaired_events:
        yield f"Repaired invalid JSON in {count(trace.repaired_events, 'event')}."
    if trace.damaged_metadata:
        yield "The metadata is damaged; the parts that could not be read were dropped."


def _coverage(trace: Recording) -> Iterator[str]:
    if trace.steps is None and trace.captured:
        yield "No whole step is marked: if this job trains, the trace covers less than one step."
    elif trace.steps is None:
        yield "No whole step is marked, so the trace may cover less than one step."
    elif trace.steps < 1:
        yield f"The trace covers less than one step ({display.percent(trace.steps)}): record for longer."
