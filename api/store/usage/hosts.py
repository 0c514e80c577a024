"""Stores and reads each host's last contact, GPUs, collector health and Xids."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from ....core.answers.usage import HostState
from ....core.times import DAY, MINUTE
from ....core.wire.batch import Batch, HostStatus, Origin
from ..db.upsert import REPLACE, upsert
from .tables import hosts, streams, xids

MISSED_FLUSHES = 3
MAX_SKEW_S = 60
WORST_FIRST: tuple[HostState, ...] = ("failed", "silent", "warning", "ok", "stopped", "replayed")


class StoredHost(NamedTuple):
    host: str
    cluster: str
    origin: Origin
    last_seen: int | None
    clock_skew_s: float | None
    status: HostStatus  # empty for a host that only recordings name


class HostContact(NamedTuple):
    host: str
    cluster: str
    state: HostState
    origin: Origin
    last_seen: int | None


class StoredXid(NamedTuple):
    host: str
    gpu: str
    code: int
    time: int


class LastXid(NamedTuple):
    host: str
    gpu: str
    code: int
    origin: Origin
    time: int


def store_hosts(
    connection: sa.Connection, batches: list[Batch], skews: Mapping[str, float], now: float
) -> None:
    """Store each host's latest status and its Xids. `skews` has the seconds by which its clock is ahead."""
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
    state = "stopped" if status.stopped else next((state for state in WORST_FIRST if state in states), "ok")
    silent_after = None if status.stopped else int(now + MISSED_FLUSHES * min(max(status.flush_s, 10), DAY))
    skew_ms = None if skew is None else round(skew * 1000)
    encoded = msgspec.json.encode(status).decode()
    return batch.host, status.cluster, batch.origin, state, int(now), silent_after, skew_ms, encoded


def host_states(
    connection: sa.Connection,
    now: float,
    *,
    host: str | None = None,
    cluster: str | None = None,
    state: HostState | None = None,
) -> dict[str, HostState]:
    """Return the state of each host that passes the filters, by name."""
    states = sa.select(hosts.c.host, hosts.c.cluster, _state(now).label("state")).subquery()
    filters = {"host": host, "cluster": cluster, "state": state}
    given = {key: value for key, value in filters.items() if value is not None}
    return dict(connection.execute(sa.select(states.c.host, states.c.state).filter_by(**given)).all())


def count_by_state(connection: sa.Connection, now: float) -> dict[HostState, int]:
    """Count the hosts in each state that has any."""
    states = sa.select(_state(now).label("state")).select_from(hosts).subquery()
    return dict(connection.execute(sa.select(states.c.state, sa.func.count()).group_by(states.c.state)).all())


def hosts_in_states(
    connection: sa.Connection, now: float, states: Collection[HostState], limit: int
) -> list[HostContact]:
    """List the hosts in these states: silent ones first, and then by their last contact, newest first."""
    state = _state(now)
    query = sa.select(hosts.c.host, hosts.c.cluster, state, hosts.c.origin, hosts.c.last_seen)
    query = query.where(state.in_(states)).order_by(state != "silent", hosts.c.last_seen.desc(), hosts.c.host)
    return [HostContact(*row) for row in connection.execute(query.limit(limit))]


def read_hosts(connection: sa.Connection, names: Collection[str]) -> dict[str, StoredHost]:
    """Read what these hosts last reported, by name."""
    return {
        row.host: StoredHost(
            host=row.host,
            cluster=row.cluster,
            origin=row.origin,
            last_seen=row.last_seen,
            clock_skew_s=None if row.clock_skew_ms is None else row.clock_skew_ms / 1000,
            status=msgspec.json.decode(row.status, type=HostStatus) if row.status else HostStatus(version=""),
        )
        for row in connection.execute(hosts.select().where(hosts.c.host.in_(names)))
    }


def longest_flush_s(connection: sa.Connection, now: float) -> float:
    """Return the longest flush interval among the hosts that still report, or 0 if none does."""
    query = sa.select(sa.func.max(hosts.c.silent_after - hosts.c.last_seen))
    return (connection.scalar(query.where(hosts.c.silent_after >= int(now))) or 0) / MISSED_FLUSHES


def hosts_with_two_daemons(connection: sa.Connection, now: float) -> set[str]:
    """Return the host names under which two daemons are sending at once."""
    return set(connection.scalars(_with_two_daemons(now)))


def xids_of_hosts(
    connection: sa.Connection, names: Collection[str], *, after: int, most_each: int
) -> list[StoredXid]:
    """List each of these hosts' latest Xids, newest first."""
    place = sa.func.row_number().over(partition_by=xids.c.host, order_by=xids.c.t.desc()).label("place")
    recent = sa.select(xids, place).where(xids.c.host.in_(names), xids.c.t > after).subquery()
    query = sa.select(*recent.c["host", "gpu", "code", "t"]).where(recent.c.place <= most_each)
    return [StoredXid(*row) for row in connection.execute(query.order_by(recent.c.place))]


def last_of_each_xid(connection: sa.Connection, *, after: int, limit: int) -> list[LastXid]:
    """List when each GPU last reported each Xid code, newest first."""
    keys, latest = (*xids.c["host", "gpu", "code"], hosts.c.origin), sa.func.max(xids.c.t)
    query = sa.select(*keys, latest).join_from(xids, hosts, xids.c.host == hosts.c.host)
    query = query.where(xids.c.t > after).group_by(*keys).order_by(latest.desc())
    return [LastXid(*row) for row in connection.execute(query.limit(limit))]


def _state(now: float) -> sa.ColumnElement[HostState]:
    """The stored state, unless the host has fallen silent since or has two daemons."""
    doubled = sa.and_(hosts.c.state == "ok", hosts.c.host.in_(_with_two_daemons(now)))
    return sa.case((hosts.c.silent_after < int(now), "silent"), (doubled, "warning"), else_=hosts.c.state)


def _with_two_daemons(now: float) -> sa.Select[Any]:
    """Select the hosts for which an earlier daemon run went on sending after a later one began."""
    earlier, later = streams.alias(), streams.alias()
    both = sa.and_(earlier.c.host == later.c.host, earlier.c.stream != later.c.stream)
    overlap = sa.and_(
        earlier.c.first_seen <= later.c.first_seen, earlier.c.last_seen > later.c.first_seen + 5
    )
    recent = sa.and_(*(stream.c.last_seen > int(now) - 5 * MINUTE for stream in (earlier, later)))
    return sa.select(earlier.c.host).join(later, both).where(overlap, recent)
