"""Reads stored traces and their captures."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from ....core.report import Report
from ....core.wire.tracing import Outcome, State
from ..rollups.periods import Period
from ..usage.sums import named_job
from .captures import Kind, decode_outcome
from .tables import captures, traces
from .targets import reported_as


class StoredTrace(NamedTuple):
    id: str
    created_ms: int
    requested_by: str
    origin: str
    cluster: str
    job: str
    workflow: str  # as reported, before the operator's rules
    user: str
    options: str  # `TraceOptions`, as JSON
    file_name: str | None  # of an upload


class StoredCapture(NamedTuple):
    """A capture without its outcome and report, which are large."""

    trace: str
    number: int
    kind: Kind
    host: str
    pid: int | None
    rank: int | None
    state: State
    deadline: int | None  # past it the capture has failed, whatever `state` says
    reason: str | None
    remedy: str | None
    verdict: str | None
    bytes: int | None


class TraceFilter(msgspec.Struct, frozen=True):
    """Which traces to keep. `None` keeps all."""

    period: Period
    workflow: str | None = None
    job: str | None = None
    user: str | None = None


class PeriodicTrace(NamedTuple):
    workflow: str  # as reported
    created: float
    cost_s: float  # to the job


_TRACES = sa.select(*traces.c[StoredTrace._fields])
_CAPTURES = sa.select(*captures.c[StoredCapture._fields]).order_by(captures.c.number)


def in_period(period: Period) -> sa.ColumnElement[bool]:
    """Return the condition that a trace was asked for in the period."""
    return traces.c.created_ms.between(period.start * 1000, period.end * 1000 - 1)


def find_trace(connection: sa.Connection, trace_id: str) -> StoredTrace | None:
    row = connection.execute(_TRACES.where(traces.c.id == trace_id)).first()
    return StoredTrace(*row) if row else None


def newest_traces(
    connection: sa.Connection, wanted: TraceFilter, limit: int, offset: int
) -> tuple[list[StoredTrace], int]:
    """Return one page of the traces, newest first, and how many there are in all."""
    conditions = [in_period(wanted.period)]
    if wanted.job is not None:
        conditions.append(named_job(wanted.job, traces.c.job_id, traces.c.job))
    if wanted.user is not None:
        conditions.append(traces.c.user == wanted.user)
    if wanted.workflow is not None:
        conditions.append(traces.c.workflow.in_(reported_as(connection, traces, wanted.workflow)))
    newest = _TRACES.where(*conditions).order_by(traces.c.created_ms.desc(), traces.c.id)
    page = list(map(StoredTrace._make, connection.execute(newest.limit(limit).offset(offset))))
    return page, connection.scalar(sa.select(sa.func.count()).select_from(traces).where(*conditions)) or 0


def captures_by_trace(
    connection: sa.Connection, trace_ids: Collection[str]
) -> dict[str, list[StoredCapture]]:
    """Return each trace's captures in order. A trace that has just been deleted is left out."""
    found = defaultdict(list)
    for capture in map(
        StoredCapture._make, connection.execute(_CAPTURES.where(captures.c.trace.in_(trace_ids)))
    ):
        found[capture.trace].append(capture)
    return dict(found)


def read_outcomes(connection: sa.Connection, trace_id: str) -> dict[int, Outcome]:
    """Return what the daemons said of a trace's captures, by number."""
    query = sa.select(captures.c.number, captures.c.outcome).where(captures.c.trace == trace_id)
    return {number: decode_outcome(outcome) for number, outcome in connection.execute(query)}


def read_reports(connection: sa.Connection, trace_id: str) -> dict[int, str | None]:
    """Return the reports of a trace's captures as JSON, by number."""
    query = sa.select(captures.c.number, captures.c.report).where(captures.c.trace == trace_id)
    return {row.number: row.report for row in connection.execute(query)}


def periodic_traces(connection: sa.Connection) -> list[PeriodicTrace]:
    """Return the stored traces that the server took of its own accord."""
    query = sa.select(traces.c.workflow, traces.c.created_ms, captures.c.cost_ms)
    query = query.join(captures, captures.c.trace == traces.c.id).where(traces.c.origin == "periodic")
    return [
        PeriodicTrace(workflow, created_ms / 1000, (cost_ms or 0) / 1000)
        for workflow, created_ms, cost_ms in connection.execute(query)
    ]


def timeline_reports(connection: sa.Connection, trace_id: str) -> list[Report]:
    """Return the diagnoses of a trace's processes, in order."""
    query = sa.select(captures.c.report).where(captures.c.trace == trace_id, captures.c.kind == "timeline")
    stored = connection.scalars(query.order_by(captures.c.number))
    return [msgspec.json.decode(report, type=Report) for report in stored if report]
