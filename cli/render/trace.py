"""Prints one trace, or the list of stored traces."""

from ...core import display
from ...core.wire.tracing import Capture, IoCapture, Trace, Traces, TraceSummary
from .block_io import print_io_reports
from .diagnosis import print_report
from .terminal import print_table, say, say_if_more, warn


def print_trace(trace: Trace) -> None:
    """Print what was traced and, once the trace has ended, its diagnosis."""
    job = f" (job {trace.job}{f' of {trace.user}' if trace.user else ''})" if trace.job else ""
    places = ", ".join(filter(None, map(_place, trace.captures[:4]))) + (
        ", …" if len(trace.captures) > 4 else ""
    )
    places = places or trace.file_name or ""
    say(f"Trace {trace.id}{f' of {trace.workflow}' if trace.workflow else ''}{job}{places and f': {places}'}")
    if not trace.ended:
        say(f"It is {trace.state}; `warpwatch traces show {trace.id}` waits for it.")
        return
    if trace.report:
        say()
        print_report(trace.report)
    if reports := [part.report for part in trace.io if part.report]:
        say()
        print_io_reports(reports)
    say()
    for part in [*trace.captures, *trace.io]:
        if part.state == "failed":
            say(f"Failed{_failure(part)}")
    say(f"`warpwatch traces download {trace.id}` saves the timeline for Perfetto.")


def warn_of_failure(trace: Trace) -> None:
    """Print to standard error why each part of a failed trace failed."""
    for part in [*trace.captures, *trace.io]:
        warn(f"warpwatch: trace {trace.id} failed{_failure(part)}")


def _place(part: Capture | IoCapture) -> str:
    if isinstance(part, IoCapture):
        return f"block I/O on {part.host}"
    if not part.host:
        return ""
    return part.host + f" pid {part.pid}" * bool(part.pid) + f" (rank {part.rank})" * (part.rank is not None)


def _failure(part: Capture | IoCapture) -> str:
    place = _place(part)
    return f"{place and f' for {place}'}: {part.reason}: {part.remedy}"


def print_traces(found: Traces, offset: int) -> None:
    """Print one page of stored traces."""
    if not found.rows:
        say("No trace matches. `warpwatch trace WORKFLOW` takes one.")
        return
    headers = [
        "ID",
        "TIME (UTC)",
        "WORKFLOW",
        "JOB OR FILE",
        "ASKED BY",
        ">PROCS",
        ">SIZE",
        "STATE",
        "RESULT",
    ]
    print_table(headers, map(_cells, found.rows))
    say_if_more(found.rows, offset, found.total)


def _cells(row: TraceSummary) -> list[str]:
    asked_by = row.requested_by + " (simulated)" * (row.origin == "simulated")
    names = (name or display.DASH for name in (row.workflow, row.job or row.file_name, asked_by))
    figures = (str(row.processes), display.size(row.bytes))
    return [
        row.id,
        display.moment(row.created),
        *names,
        *figures,
        row.state,
        row.reason or row.verdict or display.DASH,
    ]
