"""Describes the fleet as it is now, for monitoring: its last complete minute, and hosts that need attention."""

from collections import defaultdict
from typing import NamedTuple

from ...core.answers.usage import HostState
from ...core.figures.metrics import Totals
from ...core.times import DAY, MINUTE
from ...core.wire.batch import Origin
from ..store.db.database import Connection
from ..store.usage.gpus import minute_parts
from ..store.usage.hosts import (
    HostContact,
    LastXid,
    count_by_state,
    hosts_in_states,
    last_of_each_xid,
    longest_flush_s,
)

LONGEST_WAIT_S = 30 * MINUTE
_NEEDS_ATTENTION: tuple[HostState, ...] = ("silent", "failed", "warning")


class UseKey(NamedTuple):
    cluster: str
    model: str
    workflow: str
    team: str
    origin: Origin


def last_complete_minute(connection: Connection, now: float) -> int:
    """Return the start of the latest minute that every reporting host should have sent."""
    # A daemon's batch leaves up to two flush intervals after its first sample.
    wait_s = min(2 * longest_flush_s(connection, now), LONGEST_WAIT_S)
    return int(now - wait_s) // MINUTE * MINUTE - MINUTE


def use_in_minute(connection: Connection, minute: int) -> dict[UseKey, Totals]:
    """Sum the fleet's use in one minute, by cluster, model, workflow, team and origin."""
    groups: dict[UseKey, Totals] = defaultdict(Totals)
    for part in minute_parts(connection, minute):
        use = groups[UseKey(part.cluster, part.model, part.workflow, part.team, part.origin)]
        use.add(part.gpu_us, part.sums, part.max_warps)
    return groups


def host_counts(connection: Connection, now: float) -> dict[HostState, int]:
    """Count the hosts in each state. `ok` and the states that need attention are there even at 0."""
    always: tuple[HostState, ...] = ("ok", *_NEEDS_ATTENTION)
    return dict.fromkeys(always, 0) | count_by_state(connection, now)


def troubled_hosts(connection: Connection, now: float, limit: int) -> list[HostContact]:
    """List the hosts that need attention. Silent ones come first, the most recently lost on top."""
    return hosts_in_states(connection, now, _NEEDS_ATTENTION, limit)


def latest_xids(connection: Connection, now: float, limit: int) -> list[LastXid]:
    """List the last day's Xids, newest first, with each GPU and code once."""
    return last_of_each_xid(connection, after=int(now) - DAY, limit=limit)
