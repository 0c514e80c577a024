"""The fleet as it is now, for monitoring: its last complete minute, and the hosts that need attention."""

from collections import defaultdict

import sqlalchemy as sa

from ...core.figures.metrics import NAMES, RANKED, Totals
from ...core.figures.verdicts import IDLE
from ...core.times import DAY, MINUTE
from ..store.usage.hosts import MISSED_FLUSHES, host_state
from ..store.usage.tables import gpu_minutes, hosts, labelsets, xids

LONGEST_WAIT_S = 30 * MINUTE
_NEEDS_ATTENTION = ("silent", "failed", "warning")


class Use(Totals):
    """`unused_us` is the time of the GPUs that ran next to nothing in the minute."""

    __slots__ = ("unused_us",)

    def __init__(self) -> None:
        super().__init__()
        self.unused_us = 0

    def merge(self, other: Totals) -> None:
        super().merge(other)
        self.unused_us += other.unused_us if isinstance(other, Use) else 0


def last_complete_minute(connection: sa.Connection, now: float) -> int:
    """A daemon's batch leaves up to two flush intervals after its first sample."""
    patience = sa.func.max(hosts.c.silent_after - hosts.c.last_seen)
    longest = connection.scalar(sa.select(patience).where(hosts.c.silent_after >= int(now))) or 0
    return int(now - min(2 * longest / MISSED_FLUSHES, LONGEST_WAIT_S)) // MINUTE * MINUTE - MINUTE


def use_in_minute(connection: sa.Connection, minute: int) -> dict[tuple[str, ...], Use]:
    """By cluster, model, workflow, team and origin."""
    rows, amounts = gpu_minutes.c, ("gpu_us", *NAMES[:RANKED])
    unused = sa.case((rows.gpu_util * round(1 / IDLE) < rows.gpu_us, rows.gpu_us), else_=0)
    sums = (sa.cast(sa.func.sum(column), sa.BigInteger) for column in (unused, *(rows[n] for n in amounts)))
    summed = (
        sa.select(rows.labels, *(total.label(f"sum{place}") for place, total in enumerate(sums)))
        .where(rows.t == minute)
        .group_by(rows.labels, rows.measured)
        .subquery()
    )
    names = labelsets.c["cluster", "model", "workflow", "team", "origin"]
    query = sa.select(*names, labelsets.c.max_warps, *summed.c[1:])
    groups: dict[tuple[str, ...], Use] = defaultdict(Use)
    for row in connection.execute(
        query.join_from(summed, labelsets, summed.c.labels == labelsets.c.id)
    ).all():
        max_warps, unused_us, gpu_us, *metrics = row[len(names) :]
        use = groups[row[: len(names)]]
        use.add(gpu_us, metrics, max_warps)
        use.unused_us += unused_us
    return groups


def host_counts(connection: sa.Connection, now: float) -> dict[str, int]:
    states = sa.select(host_state(now).label("state")).select_from(hosts).subquery()
    query = sa.select(states.c.state, sa.func.count()).group_by(states.c.state)
    return dict.fromkeys(("ok", *_NEEDS_ATTENTION), 0) | {row[0]: row[1] for row in connection.execute(query)}


def troubled_hosts(connection: sa.Connection, now: float, limit: int) -> list[sa.Row]:
    """(host, cluster, state, origin, last seen). Silent ones come first, the most recently lost on top."""
    state = host_state(now)
    query = sa.select(hosts.c.host, hosts.c.cluster, state, hosts.c.origin, hosts.c.last_seen)
    order = (state != "silent", hosts.c.last_seen.desc(), hosts.c.host)
    return list(connection.execute(query.where(state.in_(_NEEDS_ATTENTION)).order_by(*order).limit(limit)))


def latest_xids(connection: sa.Connection, now: float, limit: int) -> list[sa.Row]:
    """(host, GPU, code, origin, when it last happened) in the last day, newest first."""
    keys, latest = (*xids.c["host", "gpu", "code"], hosts.c.origin), sa.func.max(xids.c.t)
    query = sa.select(*keys, latest).join_from(xids, hosts, xids.c.host == hosts.c.host)
    query = query.where(xids.c.t > int(now) - DAY).group_by(*keys)
    return list(connection.execute(query.order_by(latest.desc()).limit(limit)))
