"""Lists hosts with their GPUs, collector health and Xids."""

import time
from collections import defaultdict

from ...core import display
from ...core.answers.usage import Host, Hosts, HostState, XidEvent
from ...core.records import Health
from ...core.times import WEEK, to_datetime
from ..store.db.database import Connection
from ..store.usage.hosts import (
    MAX_SKEW_S,
    WORST_FIRST,
    StoredHost,
    host_states,
    hosts_with_two_daemons,
    read_hosts,
    xids_of_hosts,
)

XIDS_SHOWN = 20


def list_hosts(
    connection: Connection,
    *,
    host: str | None = None,
    cluster: str | None = None,
    state: HostState | None = None,
    limit: int = 100,
    offset: int = 0,
) -> Hosts:
    """List a page of hosts, with those that need attention first."""
    now = time.time()
    states = host_states(connection, now, host=host, cluster=cluster, state=state)
    page = sorted(states, key=lambda name: (WORST_FIRST.index(states[name]), name))[offset : offset + limit]
    stored = read_hosts(connection, page)
    any_warning = any(states[name] == "warning" for name in page)
    doubled = hosts_with_two_daemons(connection, now) if any_warning else set()
    events: dict[str, list[XidEvent]] = defaultdict(list)
    for xid in xids_of_hosts(connection, page, after=int(now) - WEEK, most_each=XIDS_SHOWN):
        events[xid.host].append(XidEvent(to_datetime(xid.time), xid.gpu, xid.code))
    rows = [_host(stored[name], states[name], events[name], name in doubled) for name in page]
    return Hosts(total=len(states), rows=rows)


def _host(stored: StoredHost, state: HostState, events: list[XidEvent], has_two_daemons: bool) -> Host:
    health, skew = list(stored.status.health), stored.clock_skew_s
    if skew and abs(skew) > MAX_SKEW_S:
        way = f"{display.duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'}"
        detail = f"its clock is {way} the server's, so its time is filed under the wrong minutes: set up NTP"
        health.append(Health(collector="clock", state="warning", detail=detail))
    if has_two_daemons:
        detail = (
            "two daemons send under this name: stop one, or give each host its own name or WARPWATCH_HOST"
        )
        health.append(Health(collector="identity", state="warning", detail=detail))
    return Host(
        host=stored.host,
        cluster=stored.cluster or None,
        state=state,
        origin=stored.origin,
        last_seen=to_datetime(stored.last_seen) if stored.last_seen else None,
        version=stored.status.version or None,
        clock_skew_s=skew,
        gpus=stored.status.gpus,
        health=health,
        xids=events,
    )
