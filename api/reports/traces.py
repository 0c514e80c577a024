"""Stored traces as callers see them."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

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
from ..store.rollups.periods import Period
from ..store.traces.tables import captures, traces
from ..store.traces.targets import reported_as
from ..store.usage.labels import read_rules

_BRIEF = [column for column in captures.c if column.name not in ("outcome", "report")]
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
    connection: sa.Connection,
    caller: Caller,
    period: Period,
    *,
    workflow: str | None = None,
    job: str | None = None,
    user: str | None = None,
    limit: int = 50,
    offset: int = 0,
) -> Traces:
    """Newest first. A `user` token sees only that user's."""
    conditions = [_visible_to(caller), in_period(period)]
    conditions += [
        traces.c[name] == value for name, value in (("job", job), ("user", user)) if value is not None
    ]
    if workflow is not None:
        conditions.append(traces.c.workflow.in_(reported_as(connection, traces, workflow)))
    newest = traces.select().where(*conditions).order_by(traces.c.created_ms.desc(), traces.c.id)
    rows = connection.execute(newest.limit(limit).offset(offset)).all()
    parts = defaultdict(list)
    of_page = (
        sa.select(*_BRIEF).where(captures.c.trace.in_([row.id for row in rows])).order_by(captures.c.number)
    )
    for part in connection.execute(of_page):
        parts[part.trace].append(part)
    total = connection.scalar(sa.select(sa.func.count()).select_from(traces).where(*conditions)) or 0
    rules = read_rules(connection)
    return Traces(
        total, [TraceSummary(**_summary(row, parts[row.id], rules)) for row in rows if parts[row.id]]
    )


def in_period(period: Period) -> sa.ColumnElement[bool]:
    return traces.c.created_ms.between(period.start * 1000, period.end * 1000 - 1)


def read_trace(connection: sa.Connection, caller: Caller, trace_id: str, *, reports: bool = True) -> Trace:
    """Reports are left out until the trace has ended, so that waiting for it stays cheap."""
    row = connection.execute(traces.select().where(traces.c.id == trace_id)).first()
    of_trace = captures.c.trace == trace_id
    parts = connection.execute(
        sa.select(*_BRIEF, captures.c.outcome).where(of_trace).order_by(captures.c.number)
    ).all()
    if not (row and parts):
        raise NotFound(f"there is no trace {trace_id!r}: `warpwatch traces` lists those that are kept")
    if not may_read(caller, row.user):
        raise Forbidden(f"trace {trace_id} is of another user's job: ask an admin for it")
    summary = _summary(row, parts, read_rules(connection))
    stored = {}
    if reports and summary["state"] == "done":
        stored = {
            row.number: row.report
            for row in connection.execute(sa.select(captures.c.number, captures.c.report).where(of_trace))
        }
    timelines = [_capture(part, stored.get(part.number)) for part in parts if part.kind == "timeline"]
    whole = _combined([capture.report for capture in timelines if capture.report])
    if whole:
        summary["verdict"] = whole.verdict
    return Trace(
        **summary,
        options=msgspec.json.decode(row.options, type=TraceOptions),
        report=whole,
        captures=timelines,
        io=[_io_capture(part, stored.get(part.number), caller) for part in parts if part.kind == "io"],
    )


def may_read(caller: Caller, user: str) -> bool:
    return caller.role == "admin" or (caller.role, caller.subject) == ("user", user)


def _visible_to(caller: Caller) -> sa.ColumnElement[bool]:
    return traces.c.user == caller.subject if caller.role == "user" else sa.literal(caller.role == "admin")


def _combined(reports: list[Report]) -> Report | None:
    if len(reports) < 2:
        return next(iter(reports), None)
    from ...analysis.trace.ranks import combine  # late, since most commands never need the analysis

    return combine(reports)


def _status(part: sa.Row) -> _Status:
    if part.deadline is not None and part.deadline < int(time.time()):
        reason, remedy = _SILENCES[part.state]
        return _Status("failed", reason.format(host=part.host), remedy)
    return _Status(part.state, part.reason, part.remedy)


def _summary(row: sa.Row, parts: Sequence[sa.Row], rules: Rules) -> dict[str, Any]:
    statuses = [_status(part) for part in parts]
    states = {status.state for status in statuses}
    if "queued" in states and len(states) > 1:
        states.add("recording")
    state: State = next(state for state in _LEADING_FIRST if state in states)
    verdicts = [part.verdict for part in parts if part.verdict]
    return (statuses[0] if state == "failed" else _Status(state))._asdict() | {
        "id": row.id,
        "created": to_datetime(row.created_ms / 1000),
        "requested_by": row.requested_by,
        "origin": row.origin,
        "workflow": rules.workflow(row.workflow) or None,
        "job": row.job or None,
        "user": row.user or None,
        "cluster": row.cluster or None,
        "processes": sum(part.kind == "timeline" for part in parts),
        "verdict": max(verdicts, key=verdicts.count, default=None),
        "bytes": sum(part.bytes or 0 for part in parts),
    }


def _part(part: sa.Row) -> dict[str, Any]:
    file = f"{API}/traces/{part.trace}/captures/{part.number}/file" if part.bytes else None
    return _status(part)._asdict() | {
        "number": part.number,
        "host": part.host or None,
        "bytes": part.bytes,
        "file": file,
    }


def _outcome(part: sa.Row) -> Outcome:
    return msgspec.json.decode(part.outcome or "{}", type=Outcome)


def _capture(part: sa.Row, report: str | None) -> Capture:
    decoded = msgspec.json.decode(report, type=Report) if report else None
    return Capture(**_part(part), pid=part.pid, rank=part.rank, method=_outcome(part).method, report=decoded)


def _io_capture(part: sa.Row, report: str | None, caller: Caller) -> IoCapture:
    capture = IoCapture(**_part(part), report=msgspec.json.decode(report, type=IoReport) if report else None)
    if caller.role != "admin":  # the events name every process of the host
        capture.file = None
        capture.report = capture.report and hide_processes(capture.report, set(_outcome(part).own_pids))
    return capture


def periodic_history(connection: sa.Connection) -> list[tuple[str, float, float]]:
    """(reported workflow, when it was asked for, seconds that it cost the job) of each periodic trace."""
    query = sa.select(traces.c.workflow, traces.c.created_ms, captures.c.cost_ms).where(
        traces.c.origin == "periodic"
    )
    rows = connection.execute(query.join(captures, captures.c.trace == traces.c.id))
    return [(workflow, created_ms / 1000, (cost_ms or 0) / 1000) for workflow, created_ms, cost_ms in rows]
