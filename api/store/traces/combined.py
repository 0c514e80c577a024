"""Stores the report of a trace's ranks together."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from ....core.report import Report
from ..db.upsert import upsert
from .captures import is_open
from .tables import captures, trace_reports


def uncombined_traces(connection: sa.Connection, trace_id: str | None = None) -> list[str]:
    """Return the ended traces, or this one, that have several reports and none of them together."""
    done = sa.func.count(sa.case(((captures.c.state == "done") & (captures.c.kind == "timeline"), 1)))
    query = sa.select(captures.c.trace).where(captures.c.trace.not_in(sa.select(trace_reports.c.trace)))
    query = query.group_by(captures.c.trace).having(done > 1, sa.func.count(sa.case((is_open(), 1))) == 0)
    return list(connection.scalars(query if trace_id is None else query.where(captures.c.trace == trace_id)))


def store_combined(connection: sa.Connection, trace_id: str, report: Report) -> None:
    """Store a trace's combined report, unless another server just has."""
    upsert(connection, trace_reports, [(trace_id, report.verdict, msgspec.json.encode(report).decode())])


def read_combined(connection: sa.Connection, trace_id: str) -> Report | None:
    """Return a trace's combined report, if one is stored."""
    stored = connection.scalar(sa.select(trace_reports.c.report).where(trace_reports.c.trace == trace_id))
    return msgspec.json.decode(stored, type=Report) if stored else None


def combined_verdicts(connection: sa.Connection, trace_ids: Collection[str]) -> dict[str, str | None]:
    """Return the verdicts of those of these traces that have a combined report."""
    query = sa.select(trace_reports.c.trace, trace_reports.c.verdict).where(
        trace_reports.c.trace.in_(trace_ids)
    )
    return {row.trace: row.verdict for row in connection.execute(query)}
