"""Each host's last contact, GPUs, collector health and Xids."""

from collections.abc import Mapping
from typing import Any

import msgspec
import sqlalchemy as sa

from ....core.answers.usage import HostState
from ....core.times import DAY, MINUTE
from ....core.wire.batch import Batch, HostStatus
from ..db.upsert import REPLACE, upsert
from .tables import hosts, streams, xids

MISSED_FLUSHES = 3
MAX_SKEW_S = 60
_WORST_FIRST: tuple[HostState, ...] = ("failed", "silent", "warning", "ok", "stopped", "replayed")


def store_hosts(
    connection: sa.Connection, batches: list[Batch], skews: Mapping[str, float], now: float
) -> None:
    latest = {batch.host: (batch, batch.status) for batch in batches if batch.status}
    rows = [_row(batch, status, skews.get(batch.host), now) for batch, status in latest.values()]
    upsert(
        connection, hosts, rows, {column.name: REPLACE for column in hosts.columns if not column.primary_key}
    )
    replayed = {batch.host for batch in batches if batch.origin == "replayed"}
    upsert(connection, hosts, ((host, "", "replayed", "replayed") for host in replayed))
    upsert(
        connection,
        xids,
        {(batch.host, xid.time, xid.gpu, xid.code) for batch in batches for xid in batch.xids},
    )


def _row(batch: Batch, status: HostStatus, skew: float | None, now: float) -> tuple[object, ...]:
    states = {health.state for health in status.health} | (
        {"warning"} if abs(skew or 0) > MAX_SKEW_S else set()
    )
    state = "stopped" if status.stopped else next((state for state in _WORST_FIRST if state in states), "ok")
    silent_after = None if status.stopped else int(now + MISSED_FLUSHES * min(max(status.flush_s, 10), DAY))
    skew_ms = None if skew is None else round(skew * 1000)
    encoded = msgspec.json.encode(status).decode()
    return batch.host, status.cluster, batch.origin, state, int(now), silent_after, skew_ms, encoded


def host_state(now: float) -> sa.ColumnElement[str]:
    namesake = sa.and_(hosts.c.state == "ok", hosts.c.host.in_(_namesakes(now)))
    return sa.case((hosts.c.silent_after < int(now), "silent"), (namesake, "warning"), else_=hosts.c.state)


def _namesakes(now: float) -> sa.Select[Any]:
    """Hosts for which an earlier daemon run went on sending after a later one began."""
    earlier, later = streams.alias(), streams.alias()
    both = sa.and_(earlier.c.host == later.c.host, earlier.c.stream != later.c.stream)
    overlap = sa.and_(
        earlier.c.first_seen <= later.c.first_seen, earlier.c.last_seen > later.c.first_seen + 5
    )
    recent = sa.and_(*(stream.c.last_seen > int(now) - 5 * MINUTE for stream in (earlier, later)))
    return sa.select(earlier.c.host).join(later, both).where(overlap, recent)
