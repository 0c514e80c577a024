"""The one-word answer, and the sentence that backs it."""

from collections import defaultdict

from ...core.report import Device, Recording, Report
from .wording import share, time

SHORTEST_US = 1000
LEAST_BUSY = 0.8
LEAST_COMPUTE = 0.6
LEAST_SM_EFFICIENCY = 0.4
MOST_LATE_AT_EDGES = 0.4  # of the window
BYSTANDER = 0.01  # of the busiest GPU's busy time


def main_devices(report: Report) -> list[Device]:
    """Leaves out a GPU that a process merely touches while it works on another."""
    busiest = defaultdict(float)
    for gpu in report.devices:
        busiest[gpu.trace] = max(busiest[gpu.trace], gpu.busy_us)
    return [gpu for gpu in report.devices if gpu.busy_us >= BYSTANDER * busiest[gpu.trace]]


def conclude(report: Report) -> tuple[str | None, str]:
    if report.findings:
        worst = report.findings[0]
        where = f" on {place}" if (place := report.place(worst.trace, worst.device)) else ""
        saving = f"{time(worst.max_saving_us)}, {share(worst.max_saving_share)} of the time"
        return worst.pattern, f"Look at {worst.blame}{where}. A fix can save up to {saving}."
    if not report.devices:
        return None, _without_gpu(report.traces[0])
    gpus = main_devices(report)
    if doubt := next(filter(None, (_doubt(report, gpu) for gpu in gpus)), None):
        return "inconclusive", doubt
    busy = min(report.judged(gpu).busy_us / _seen_us(report, gpu) for gpu in gpus)
    who = "The GPU is busy" if len(gpus) == 1 else "Every GPU is busy at least"
    return "healthy", f"{who} {share(busy)} of the time, and no known pattern costs much."


def _without_gpu(trace: Recording) -> str:
    what = "The part that could be read" if trace.truncated else "The trace"
    busiest = "".join(
        f" The host spends most in {op.name} ({time(op.self_us)})." for op in trace.top_operators[:1]
    )
    return f"{what} holds no GPU work in its {time(trace.window_us)}.{busiest}"


def backlog_us(report: Report, gpu: Device) -> float:
    """How long a capture's first work queued behind work that was launched too early to be recorded."""
    return max(0, min(gpu.start_us, report.judged(gpu).other_idle_us - gpu.other_idle_us))


def _seen_us(report: Report, gpu: Device) -> float:
    span = report.judged(gpu).span_us
    return max(span / 2, span - backlog_us(report, gpu))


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
    if use.busy_us < LEAST_BUSY * _seen_us(report, gpu):
        return (
            f"{who} is idle {share(use.idle_us, use.span_us)} of the time, but the trace does not show a "
            "late host. It may wait for another GPU or process, or run work that was not recorded."
        )
    if use.compute_us < LEAST_COMPUTE * _seen_us(report, gpu):
        return (
            f"{who} computes for only {share(use.compute_us, use.span_us)} of the time; copies that nothing "
            f"overlaps take {share(use.exposed_copy_us, use.span_us)}. Try pinned memory and a separate "
            "copy stream."
        )
    efficiency = use.sm_efficiency if use.measured_sm_efficiency is None else use.measured_sm_efficiency
    if efficiency is not None and efficiency < LEAST_SM_EFFICIENCY:
        return (
            f"{who} is busy, yet its SM efficiency is {share(efficiency)} and no known pattern explains that."
        )
    return None
