"""What a reader should know before trusting one trace's report."""

from collections.abc import Iterator

from ...core import display
from ...core.report import Recording, Report
from .wording import count

SHORT_US = 20_000


def notes(report: Report, has_stacks: bool) -> list[str]:
    [trace] = report.traces
    found = [*_damage(trace), *_coverage(trace)]
    patterns = {finding.pattern for finding in report.findings}
    if has_stacks and patterns & {"cpu_bound", "too_little_work"}:
        found.append(
            "Recording Python stacks slows the host and widens the gaps: confirm without with_stack."
        )
    if patterns and max(report.judged(gpu).span_us for gpu in report.devices) < SHORT_US:
        found.append("The GPU's work spans under 20 ms, where the profiler's own cost weighs heavily.")
    return found


def _damage(trace: Recording) -> Iterator[str]:
    if trace.truncated:
        yield f"The file is truncated: {count(trace.events, 'event')} read, and whatever followed is lost."
    if trace.dropped_events:
        size = f" ({display.size(trace.dropped_bytes)})" if trace.dropped_bytes else ""
        yield f"Dropped {count(trace.dropped_events, 'unreadable event')}{size}."
    if trace.repaired_events:
        yield f"Repaired invalid JSON in {count(trace.repaired_events, 'event')}."
    if trace.damaged_metadata:
        yield "The metadata is invalid JSON; the parts that could not be read were dropped."


def _coverage(trace: Recording) -> Iterator[str]:
    if trace.steps is None and trace.captured:
        yield "No whole step is marked: if this job trains, the trace covers less than one step. Record for longer."
    elif trace.steps is None:
        yield "No whole step is marked, so the trace may cover less than one step."
    elif trace.steps < 1:
        yield f"The trace covers less than one step ({display.percent(trace.steps)} of one): record for longer."
