"""Lists hosts with their GPUs, collector health and Xids."""

import time
from collections import defaultdict
from collections.abc import Iterator

from ...core import display
from ...core.answers.usage import Host, Hosts, HostState, XidEvent
from ...core.errors import BadInput
from ...core.gpu_names import count_cards
from ...core.records import Health
from ...core.times import to_datetime
from ...core.xids import explain_xid
from ..store.db.database import Connection
from ..store.usage.hosts import (
    MAX_SKEW_S,
    WORST_FIRST,
    XID_COUNTS_S,
    XID_LISTED_S,
    StoredHost,
    XidFilter,
    host_states,
    hosts_with_two_daemons,
    read_hosts,
    twins_of_hosts,
    xids_of_hosts,
)

XIDS_SHOWN = 20


def list_hosts(
    connection: Connection,
    *,
    host: str | None = None,
    cluster: str | None = None,
    state: HostState | None = None,
    xid: str | None = None,
    limit: int = 100,
    offset: int = 0,
) -> Hosts:
    """List a page of hosts, with those that need attention first."""
    now = time.time()
    states = host_states(connection, now, host=host, cluster=cluster, state=state, xid=_xid_filter(xid))
    page = sorted(states, key=lambda name: (WORST_FIRST.index(states[name]), name))[offset : offset + limit]
    stored = read_hosts(connection, page)
    any_trouble = any(states[name] in ("warning", "failed") for name in page)
    doubled = hosts_with_two_daemons(connection, now) if any_trouble else set()
    twins: dict[str, list[str]] = defaultdict(list)
    for name, other in twins_of_hosts(connection, page, now):
        twins[name].append(other)
    events: dict[str, list[XidEvent]] = defaultdict(list)
    for each in xids_of_hosts(connection, page, after=int(now) - XID_LISTED_S, most_each=XIDS_SHOWN):
        events[each.host].append(
            XidEvent(to_datetime(each.time), each.gpu, each.code, *explain_xid(each.code))
        )
    rows = []
    for name in filter(stored.__contains__, page):  # one may have been forgotten meanwhile
        faults = [
            *_host_faults(stored[name]),
            *_identity_faults(name in doubled, twins[name]),
            *_xid_faults(events[name], now),
        ]
        rows.append(_host(stored[name], states[name], events[name], faults))
    return Hosts(total=len(states), rows=rows)


def _xid_filter(text: str | None) -> XidFilter:
    wanted = (text or "").strip().lower()
    if wanted.isdecimal() and len(wanted) < 10:
        return int(wanted)
    if wanted not in ("", "any"):
        raise BadInput(f"{text!r} is not an Xid", "give a code such as 79, or `any`")
    return "any" if wanted else None


def _host_faults(stored: StoredHost) -> Iterator[Health]:
    if (skew := stored.clock_skew_s) and abs(skew) > MAX_SKEW_S:
        way = f"{display.duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'}"
        detail = f"its clock is {way} the server's, so its time is filed under the wrong minutes: set up NTP"
        yield Health(collector="clock", state="warning", detail=detail)
    if (cards := count_cards(stored.status.gpus).total()) < stored.most_cards:
        detail = (
            f"it reports {cards} of the {stored.most_cards} GPUs that it had: run `warpwatch doctor` on it, "
            f"or `warpwatch hosts forget {stored.host}` if they were taken out"
        )
        yield Health(collector="gpus", state="failed", detail=detail)


def _identity_faults(has_two_daemons: bool, twins: list[str]) -> Iterator[Health]:
    if has_two_daemons:
        detail = (
            "two daemons send under this name: stop one, or on two machines give each its own WARPWATCH_HOST"
        )
        yield Health(collector="identity", state="warning", detail=detail)
    if twins:
        detail = f"the same GPU is also reported by {', '.join(twins)}, and counts once: stop all its daemons but one"
        yield Health(collector="identity", state="warning", detail=detail)


def _xid_faults(newest_first: list[XidEvent], now: float) -> Iterator[Health]:
    for event in {event.code: event for event in reversed(newest_first)}.values():
        if event.severity != "job" and event.time.timestamp() > int(now) - XID_COUNTS_S:
            detail = f"Xid {event.code} on {event.gpu} at {display.moment(event.time)} UTC: {event.meaning}"
            yield Health(collector="xid", state=event.severity, detail=detail)


def _host(stored: StoredHost, state: HostState, events: list[XidEvent], faults: list[Health]) -> Host:
    return Host(
        host=stored.host,
        cluster=stored.cluster or None,
        state=state,
        origin=stored.origin,
        last_seen=to_datetime(stored.last_seen) if stored.last_seen else None,
        version=stored.status.version or None,
        clock_skew_s=stored.clock_skew_s,
        gpus=stored.status.gpus,
        health=[*stored.status.health, *faults],
        xids=events,
    )
