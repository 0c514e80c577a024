"""Stores and reads each host's last contact, GPUs, collector health and Xids."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from ....core.answers.usage import HostState
from ....core.gpu_names import count_cards
from ....core.times import DAY, MINUTE, WEEK
from ....core.wire.batch import Batch, HostStatus, Origin
from ....core.xids import FAILED_XIDS, JOB_XIDS
from ..db.schema import integers, key, metadata
from ..db.upsert import GREATEST, REPLACE, upsert
from .claims import lock_claims, twins
from .tables import hosts, streams, xids

XidFilter = int | Literal["any"] | None

MISSED_FLUSHES = 3
MAX_SKEW_S = 60
WORST_FIRST: tuple[HostState, ...] = ("failed", "silent", "warning", "ok", "stopped", "replayed")
XID_LISTED_S = WEEK
XID_COUNTS_S = DAY  # for which an Xid decides its host's state
TWO_DAEMONS_S = 5 * MINUTE  # for which two daemons are reported after they last met

# How many physical GPUs each host has, and the most that it has had.
gpu_counts = sa.Table("gpu_counts", metadata, key("host", sa.Text), *integers("cards", "most"))


class StoredHost(NamedTuple):
    host: str
    cluster: str
    origin: Origin
    last_seen: int | None
    clock_skew_s: float | None
    status: HostStatus  # empty for a host that only recordings name
    most_cards: int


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
    cards: dict[str, list[int]] = defaultdict(list)
    for batch in batches:
        if batch.status:
            cards[batch.host].append(count_cards(batch.status.gpus).total())
    counts = ((host, each[-1], max(each)) for host, each in cards.items())
    upsert(connection, gpu_counts, counts, {"cards": REPLACE, "most": GREATEST})
    loaded = {batch.host: batch.origin for batch in batches if not batch.mark}
    upsert(connection, hosts, ((host, "", origin, "replayed") for host, origin in loaded.items()))
    upsert(
        connection,
        xids,
        {(batch.host, xid.time, xid.gpu, xid.code) for batch in batches for xid in batch.xids},
    )


def store_twins(connection: sa.Connection, pairs: Collection[tuple[str, str]], now: float) -> None:
    rows = {(*names, int(now)) for pair in pairs for names in (pair, pair[::-1])}
    upsert(connection, twins, rows, {"last_seen": REPLACE})


def forget_host(connection: sa.Connection, host: str) -> bool:
    """Take a host off the list, and return whether it was on it. Its GPU time stays, and stays claimed."""
    lock_claims(connection, [host])
    connection.execute(
        twins.update().where(sa.or_(twins.c.host == host, twins.c.other == host)).values(last_seen=0)
    )
    for table in (xids, gpu_counts):
        connection.execute(table.delete().where(table.c.host == host))
    return connection.execute(hosts.delete().where(hosts.c.host == host)).rowcount > 0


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
    xid: XidFilter = None,
) -> dict[str, HostState]:
    """Return the state of each host that passes the filters, by name."""
    every = sa.select(hosts.c.host, hosts.c.cluster, _state(now).label("state"))
    if xid is not None:
        code = sa.true() if xid == "any" else xids.c.code == xid
        every = every.where(_has_xid(code, after=int(now) - XID_LISTED_S))
    states = every.subquery()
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
    query = sa.select(hosts, gpu_counts.c.most).outerjoin(gpu_counts, gpu_counts.c.host == hosts.c.host)
    return {
        row.host: StoredHost(
            host=row.host,
            cluster=row.cluster,
            origin=row.origin,
            last_seen=row.last_seen,
            clock_skew_s=None if row.clock_skew_ms is None else row.clock_skew_ms / 1000,
            status=msgspec.json.decode(row.status, type=HostStatus) if row.status else HostStatus(version=""),
            most_cards=row.most or 0,
        )
        for row in connection.execute(query.where(hosts.c.host.in_(names)))
    }


def longest_flush_s(connection: sa.Connection, now: float) -> float:
    """Return the longest flush interval among the hosts that still report, or 0 if none does."""
    query = sa.select(sa.func.max(hosts.c.silent_after - hosts.c.last_seen))
    return (connection.scalar(query.where(hosts.c.silent_after >= int(now))) or 0) / MISSED_FLUSHES


def hosts_with_two_daemons(connection: sa.Connection, now: float) -> set[str]:
    """Return the host names under which two daemons are sending at once."""
    return set(connection.scalars(_with_two_daemons(now)))


def twins_of_hosts(connection: sa.Connection, names: Collection[str], now: float) -> list[tuple[str, str]]:
    """List each of these hosts with each other one that has lately reported a GPU of its."""
    query = sa.select(twins.c.host, twins.c.other).where(twins.c.host.in_(names), _met_lately(now))
    return [(host, other) for host, other in connection.execute(query.order_by(twins.c.other))]


def xids_of_hosts(
    connection: sa.Connection, names: Collection[str], *, after: int, most_each: int
) -> list[StoredXid]:
    """List each of these hosts' latest Xids, newest first. A flood of one code hides no other."""
    newest_first = xids.c.t.desc()
    places = (
        sa.func.row_number().over(partition_by=xids.c.host, order_by=newest_first).label("place"),
        sa.func.row_number()
        .over(partition_by=xids.c["host", "code"], order_by=newest_first)
        .label("in_code"),
    )
    recent = sa.select(xids, *places).where(xids.c.host.in_(names), xids.c.t > after).subquery()
    query = sa.select(*recent.c["host", "gpu", "code", "t"])
    query = query.where(sa.or_(recent.c.place <= most_each, recent.c.in_code == 1))
    return [StoredXid(*row) for row in connection.execute(query.order_by(recent.c.place))]


def last_of_each_xid(connection: sa.Connection, *, after: int, limit: int) -> list[LastXid]:
    """List when each GPU last reported each Xid code, newest first."""
    keys, latest = (*xids.c["host", "gpu", "code"], hosts.c.origin), sa.func.max(xids.c.t)
    query = sa.select(*keys, latest).join_from(xids, hosts, xids.c.host == hosts.c.host)
    query = query.where(xids.c.t > after).group_by(*keys).order_by(latest.desc())
    return [LastXid(*row) for row in connection.execute(query.limit(limit))]


def _state(now: float) -> sa.ColumnElement[HostState]:
    """The stored state, unless the host has fallen silent since, or more is wrong than its collectors say."""
    lately = int(now) - XID_COUNTS_S
    failed = sa.or_(
        hosts.c.host.in_(sa.select(gpu_counts.c.host).where(gpu_counts.c.cards < gpu_counts.c.most)),
        _has_xid(xids.c.code.in_(FAILED_XIDS), after=lately),
    )
    warning = sa.or_(
        hosts.c.host.in_(_with_two_daemons(now)),
        hosts.c.host.in_(sa.select(twins.c.host).where(_met_lately(now))),
        _has_xid(xids.c.code.not_in(JOB_XIDS), after=lately),
    )
    return sa.case(
        (hosts.c.silent_after < int(now), "silent"),
        (hosts.c.state.not_in(("ok", "warning")), hosts.c.state),
        (failed, "failed"),
        (warning, "warning"),
        else_=hosts.c.state,
    )


def _has_xid(code: sa.ColumnElement[bool], *, after: int) -> sa.ColumnElement[bool]:
    return hosts.c.host.in_(sa.select(xids.c.host).where(xids.c.t > after, code))


def _met_lately(now: float) -> sa.ColumnElement[bool]:
    return twins.c.last_seen.between(int(now) - TWO_DAEMONS_S, int(now) + TWO_DAEMONS_S)


def _with_two_daemons(now: float) -> sa.Select[Any]:
    """Select the hosts for which an earlier daemon run went on sending after a later one began."""
    earlier, later = streams.alias(), streams.alias()
    both = sa.and_(earlier.c.host == later.c.host, earlier.c.stream != later.c.stream)
    overlap = sa.and_(
        earlier.c.first_seen <= later.c.first_seen, earlier.c.last_seen > later.c.first_seen + 5
    )
    recent = sa.and_(*(stream.c.last_seen > int(now) - TWO_DAEMONS_S for stream in (earlier, later)))
    return sa.select(earlier.c.host).join(later, both).where(overlap, recent)
