"""Lists hosts with their GPUs, collector health and Xids."""

import time
from collections import defaultdict

import msgspec
import sqlalchemy as sa

from ...core import display
from ...core.answers.usage import Host, Hosts, HostState, XidEvent
from ...core.records import Health
from ...core.times import WEEK, to_datetime
from ...core.wire.batch import HostStatus
from ..store.usage.hosts import _WORST_FIRST, MAX_SKEW_S, _namesakes, host_state
from ..store.usage.tables import hosts, xids

XIDS_SHOWN = 20


def list_hosts(
    connection: sa.Connection,
    *,
    host: str | None = None,
    cluster: str | None = None,
    state: HostState | None = None,
    limit: int = 100,
    offset: int = 0,
) -> Hosts:
    """Those that need attention come first."""
    now = time.time()
    states = sa.select(hosts.c.host, hosts.c.cluster, host_state(now).label("state")).subquery()
    wanted = {"host": host, "cluster": cluster, "state": state}
    chosen = sa.select(states.c.host, states.c.state).filter_by(
        **{k: v for k, v in wanted.items() if v is not None}
    )
    ordered = sorted(connection.execute(chosen), key=lambda row: (_WORST_FIRST.index(row.state), row.host))
    page = {row.host: row.state for row in ordered[offset : offset + limit]}
    details = {row.host: row for row in connection.execute(hosts.select().where(hosts.c.host.in_(page)))}
    namesakes = set(connection.scalars(_namesakes(now))) if "warning" in page.values() else set()
    events = _recent_xids(connection, list(page), now)
    return Hosts(
        len(ordered), [_host(details[name], page[name], events[name], name in namesakes) for name in page]
    )


def _recent_xids(connection: sa.Connection, names: list[str], now: float) -> dict[str, list[XidEvent]]:
    place = sa.func.row_number().over(partition_by=xids.c.host, order_by=xids.c.t.desc()).label("place")
    recent = sa.select(xids, place).where(xids.c.host.in_(names), xids.c.t > int(now) - WEEK).subquery()
    events = defaultdict(list)
    for row in connection.execute(
        recent.select().where(recent.c.place <= XIDS_SHOWN).order_by(recent.c.place)
    ):
        events[row.host].append(XidEvent(to_datetime(row._mapping["t"]), row.gpu, row.code))
    return events


def _host(row: sa.Row, state: HostState, events: list[XidEvent], has_namesake: bool) -> Host:
    status = msgspec.json.decode(row.status, type=HostStatus) if row.status else HostStatus(version="")
    skew = None if row.clock_skew_ms is None else row.clock_skew_ms / 1000
    if skew and abs(skew) > MAX_SKEW_S:
        way = f"{display.duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'}"
        detail = f"its clock is {way} the server's, so its time is filed under the wrong minutes: set up NTP"
        status.health.append(Health(collector="clock", state="warning", detail=detail))
    if has_namesake:
        detail = (
            "two daemons send under this name: stop one, or give each host its own name or WARPWATCH_HOST"
        )
        status.health.append(Health(collector="identity", state="warning", detail=detail))
    return Host(
        host=row.host,
        cluster=row.cluster or None,
        state=state,
        origin=row.origin,
        last_seen=to_datetime(row.last_seen) if row.last_seen else None,
        version=status.version or None,
        clock_skew_s=skew,
        gpus=status.gpus,
        health=status.health,
        xids=events,
    )
