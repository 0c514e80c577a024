"""What a reader should know before trusting one trace's report."""

from collections.abc import Iterator

from ...core import display
from ...core.report import Recording, Report
from .verdict import backlog_us, main_devices
from .wording import count, time

SHORT_US = 20_000
LONG_EDGE = 0.1  # of the window


def notes(report: Report, has_stacks: bool) -> list[str]:
    [trace] = report.traces
    found = [*_damage(trace), *_coverage(trace), *_edges(report)]
    patterns = {finding.pattern for finding in report.findings}
    if has_stacks and patterns & {"cpu_bound", "too_little_work"}:
        found.append(
            "Recording Python stacks slows the host and widens the gaps: confirm without with_stack."
        )
    if patterns and max(report.judged(gpu).span_us for gpu in report.devices) < SHORT_US:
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
