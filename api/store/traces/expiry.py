"""Deletes traces, on request or when they expire."""

import time

import sqlalchemy as sa

from .captures import is_open
from .tables import captures, kernel_amounts, trace_kernels, trace_reports, traces

_PARTS = (trace_kernels, kernel_amounts, trace_reports, captures)


def expire_traces(connection: sa.Connection, keep_s: float, most_bytes: int) -> list[str]:
    """Forget traces that are too old or do not fit, periodic ones first, and return their ids."""
    size = sa.func.sum(sa.func.coalesce(captures.c.bytes, 0) + sa.func.coalesce(captures.c.index_bytes, 0))
    busy = sa.func.count(sa.case((is_open(), 1)))
    query = sa.select(traces.c.id, traces.c.created_ms, traces.c.origin, size, busy)
    rows = connection.execute(
        query.join(captures, captures.c.trace == traces.c.id).group_by(traces.c.id)
    ).all()
    oldest_ms, room, expired = (time.time() - keep_s) * 1000, most_bytes, []
    latest = max((row.created_ms for row in rows), default=0)  # whoever asked for it is still reading
    for trace_id, created_ms, _, used, unfinished in sorted(
        rows, key=lambda row: (row[2] == "periodic", -row[1])
    ):
        room -= used
        if not unfinished and (created_ms < oldest_ms or (room < 0 and used and created_ms != latest)):
            expired.append(trace_id)
    delete_traces(connection, expired)
    return expired


def delete_traces(connection: sa.Connection, ids: list[str]) -> None:
    for start in range(0, len(ids), 5000):
        for column in (*(table.c.trace for table in _PARTS), traces.c.id):
            connection.execute(column.table.delete().where(column.in_(ids[start : start + 5000])))


def known_trace_ids(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(traces.c.id)))
