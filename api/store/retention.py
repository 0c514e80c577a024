"""Lists the store's rollups, and deletes their rows as they expire. Day rows stay, so old time can always be ranked."""

import time

import sqlalchemy as sa

from ...core.settings import Settings
from ...core.times import DAY, HOUR, MINUTE
from .caches.rows import CACHE_SUMS, forget_curves
from .db.database import Store, is_postgres
from .horizon import move_horizon
from .rollups.backfill import fill_next
from .rollups.definition import COARSE_STEPS, Conditions, Rollup
from .rollups.periods import Horizon
from .rollups.writing import delete_rows
from .usage.claims import forget_streams, hosts_with_old_streams, lock_claims
from .usage.partitions import add_partitions, drop_partitions
from .usage.revisions import forget_stamps
from .usage.tables import USAGE_SUMS, coarse_usage, gpu_minutes, xids

KEEP_STREAMS_S = 90 * DAY
_HOSTS_AT_ONCE = 200
_STEPS_AT_ONCE = 10  # that one transaction deletes, up to an hour, so that ingest hardly waits


def declared_rollups() -> list[Rollup]:
    return [rollup for sums in (*USAGE_SUMS, *CACHE_SUMS) for rollup in sums.rollups()]


def backfill(store: Store) -> bool:
    """Fill a little more of any rollup that is newer than the store's data. Return whether more may be left."""
    return fill_next(store, declared_rollups())


def expire(store: Store, settings: Settings) -> Horizon:
    """Move the horizon up to the settings' ages, and delete the rows before it."""
    with store.write() as connection:
        horizon = move_horizon(connection, settings)
    for rollup in declared_rollups():
        _expire_rollup(store, rollup, horizon.of(rollup.keep))
    for step, keep in COARSE_STEPS.items():
        _delete_before(store, coarse_usage, [coarse_usage.c.step == step], horizon.of(keep) - step, step)
    with store.write() as connection:
        connection.execute(xids.delete().where(xids.c.t < horizon.hours))
        forget_curves(connection, horizon.hours)
    with store.write() as connection:
        forget_stamps(connection, horizon)
    # Never ahead of the horizon, which a wrong clock cannot move.
    _forget_old_streams(store, min(horizon.minutes, int(time.time()) - KEEP_STREAMS_S))
    add_partitions(store, [int(time.time()) + HOUR])  # so that the fleet does not queue for it at midnight
    return horizon


def _forget_old_streams(store: Store, before: int) -> None:
    while True:
        with store.read() as connection:
            hosts = hosts_with_old_streams(connection, before, _HOSTS_AT_ONCE)
        if not hosts:
            return
        with store.write() as connection:
            lock_claims(connection, hosts)
            forget_streams(connection, hosts, before)


def _expire_rollup(store: Store, rollup: Rollup, before: int) -> None:
    if before <= 0:
        return
    with store.read() as connection:
        prefixes = rollup.sums.key_prefixes(connection)
        partitioned = rollup.sums.table is gpu_minutes and is_postgres(connection)
    if partitioned:
        drop_partitions(store, before)
        return
    for prefix in prefixes:
        _delete_before(store, rollup.sums.table, rollup.conditions(prefix), before, rollup.step)


def _delete_before(store: Store, table: sa.Table, conditions: Conditions, before: int, step: int) -> None:
    """Delete the oldest rows first, a few steps in each transaction."""
    first = sa.select(sa.func.min(table.c.t)).where(*conditions, table.c.t < before)
    while True:
        with store.read() as connection:
            oldest = connection.scalar(first)
        if oldest is None:
            return
        end = min(before, oldest + min(_STEPS_AT_ONCE * max(step, MINUTE), HOUR))
        with store.write() as connection:
            delete_rows(connection, table, [*conditions, table.c.t < end])
