"""Describes stored traces, as far as each caller may see them."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from ...core.errors import Forbidden, NotFound
from ...core.io_report import IoReport, hide_processes
from ...core.process.client import API
from ...core.report import Report
from ...core.rules import Rules
from ...core.times import to_datetime
from ...core.wire.access import Caller
from ...core.wire.tracing import (
    SILENCE_S,
    Capture,
    IoCapture,
    Outcome,
    State,
    Trace,
    TraceOptions,
    Traces,
    TraceSummary,
)
from ..access import may_read_traces_of
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.traces.combined import combined_verdicts, read_combined
from ..store.traces.reading import (
    StoredCapture,
    StoredTrace,
    TraceFilter,
    captures_by_trace,
    find_trace,
    newest_traces,
    read_outcomes,
    read_reports,
    timeline_reports,
)
from ..store.usage.labels import read_rules

_LEADING_FIRST: tuple[State, ...] = ("recording", "queued", "analyzing", "done", "failed")
_SILENCES = {
    "queued": (
        f"the daemon on {{host}} did not take the request within {SILENCE_S} s",
        "check that it runs and reaches the server, with `warpwatch hosts`",
    ),
    "recording": (
        "the daemon on {host} stopped, or lost the server, during the trace",
        "check it with `warpwatch hosts`, and trace again",
    ),
    "analyzing": (
        "the server stopped while it analysed the trace",
        "fetch the file with `warpwatch traces download`, and run `warpwatch analyze` on it",
    ),
}


class _Status(NamedTuple):
    state: State
    reason: str | None = None
    remedy: str | None = None


def list_traces(
    connection: Connection,
    caller: Caller,
    period: Period,
    *,
    workflow: str | None = None,
    job: str | None = None,
    user: str | None = None,
    limit: int = 50,
    offset: int = 0,
) -> Traces:
    """List the traces that the caller may read, newest first."""
    if caller.role != "admin":
        user = caller.subject if user is None else user
        if not may_read_traces_of(caller, user):
            return Traces(0, [])
    page, total = newest_traces(connection, TraceFilter(period, workflow, job, user), limit, offset)
    parts, rules = captures_by_trace(connection, [trace.id for trace in page]), read_rules(connection)
    verdicts, kept = _verdicts(connection, parts), [trace for trace in page if trace.id in parts]
    return Traces(
        total, [TraceSummary(**_summary(t, parts[t.id], rules), verdict=verdicts[t.id]) for t in kept]
    )


def read_trace(connection: Connection, caller: Caller, trace_id: str, *, reports: bool = True) -> Trace:
    """Return one trace. Its reports are left out until it is done, so that waiting for it stays cheap."""
    trace, parts = find_trace(connection, trace_id), captures_by_trace(connection, [trace_id]).get(trace_id)
    if not (trace and parts):
        raise NotFound(f"there is no trace {trace_id!r}", "it may have expired, or been deleted")
    if not may_read_traces_of(caller, trace.user):
        raise Forbidden(f"trace {trace_id} is of another user's job", "ask an admin for it")
    summary = _summary(trace, parts, read_rules(connection))
    outcomes = defaultdict(Outcome, read_outcomes(connection, trace_id))
    stored = read_reports(connection, trace_id) if reports and summary["state"] == "done" else {}
    timelines = [
        _capture(part, outcomes[part.number], stored.get(part.number))
        for part in parts
        if part.kind == "timeline"
    ]
    own = [capture.report for capture in timelines if capture.report]
    if len(own) > 1:
        whole = read_combined(connection, trace_id) or combine_ranks(connection, trace_id)
    else:
        whole = next(iter(own), None)
    return Trace(
        **summary,
        verdict=whole.verdict if whole else _verdicts(connection, {trace_id: parts})[trace_id],
        options=msgspec.json.decode(trace.options, type=TraceOptions),
        report=whole,
        captures=timelines,
        io=[
            _io_capture(part, outcomes[part.number], stored.get(part.number), caller)
            for part in parts
            if part.kind == "io"
        ],
    )


def combine_ranks(connection: Connection, trace_id: str) -> Report:
    """Diagnose a trace's processes together. The server stores the result once the trace has ended."""
    from ...analysis.trace.ranks import combine  # late, since most commands never need the analysis

    return combine(timeline_reports(connection, trace_id))


def _verdicts(connection: Connection, parts: dict[str, list[StoredCapture]]) -> dict[str, str | None]:
    """Return each trace's verdict, which is that of its ranks together."""
    verdicts = combined_verdicts(connection, list(parts))
    for trace_id in parts.keys() - verdicts.keys():
        done = [part.verdict for part in parts[trace_id] if part.kind == "timeline" and part.state == "done"]
        if len(done) > 1 and all(_status(part).state in ("done", "failed") for part in parts[trace_id]):
            verdicts[trace_id] = combine_ranks(connection, trace_id).verdict  # until the next sweep stores it
        else:
            verdicts[trace_id] = done[0] if len(done) == 1 else None
    return verdicts


def _status(part: StoredCapture) -> _Status:
    if part.deadline is not None and part.deadline < int(time.time()):
        reason, remedy = _SILENCES[part.state]
        return _Status("failed", reason.format(host=part.host), remedy)
    return _Status(part.state, part.reason, part.remedy)


def _summary(trace: StoredTrace, parts: Sequence[StoredCapture], rules: Rules) -> dict[str, Any]:
    statuses = [_status(part) for part in parts]
    states = {status.state for status in statuses}
    if "queued" in states and len(states) > 1:
        states.add("recording")
    state: State = next(state for state in _LEADING_FIRST if state in states)
    return (statuses[0] if state == "failed" else _Status(state))._asdict() | {
        "id": trace.id,
        "created": to_datetime(trace.created_ms / 1000),
        "requested_by": trace.requested_by,
        "origin": trace.origin,
        "workflow": rules.workflow(trace.workflow) or None,
        "job": trace.job or None,
        "user": trace.user or None,
        "cluster": trace.cluster or None,
        "file_name": trace.file_name,
        "processes": sum(part.kind == "timeline" for part in parts),
        "bytes": sum(part.bytes or 0 for part in parts),
    }


def _part(part: StoredCapture) -> dict[str, Any]:
    file = f"{API}/traces/{part.trace}/captures/{part.number}/file" if part.bytes else None
    return _status(part)._asdict() | {
        "number": part.number,
        "host": part.host or None,
        "bytes": part.bytes,
        "file": file,
    }


def _capture(part: StoredCapture, outcome: Outcome, report: str | None) -> Capture:
    decoded = msgspec.json.decode(report, type=Report) if report else None
    return Capture(**_part(part), pid=part.pid, rank=part.rank, method=outcome.method, report=decoded)


def _io_capture(part: StoredCapture, outcome: Outcome, report: str | None, caller: Caller) -> IoCapture:
    capture = IoCapture(**_part(part), report=msgspec.json.decode(report, type=IoReport) if report else None)
    if caller.role != "admin":  # the events name every process of the host
        capture.file = None
        capture.report = capture.report and hide_processes(capture.report, set(outcome.own_pids))
    return capture
