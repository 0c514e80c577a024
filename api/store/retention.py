"""Lists the store's rollups, and deletes their rows as they expire. Day rows stay, so old time can always be ranked."""

import time

import msgspec
import sqlalchemy as sa

from ...core.settings import Settings
from ...core.times import DAY, HOUR, MINUTE
from .caches.rows import CACHE_SUMS, forget_curves, newest_cache_time
from .db.database import Store, is_postgres, lock
from .db.state import read_state, write_state
from .rollups.backfill import fill_next
from .rollups.definition import COARSE_STEPS, Conditions, Rollup
from .rollups.periods import HORIZON, Horizon, read_horizon
from .usage.partitions import add_partitions, drop_partitions
from .usage.tables import USAGE_SUMS, coarse_usage, gpu_minutes, usage, xids

_KEPT = "retention"
_STEPS_AT_ONCE = 10  # that one transaction deletes, up to an hour, so that ingest hardly waits


class _Kept(msgspec.Struct):
    """The seconds for which the last server that applied retention kept minutes and hours."""

    minutes_s: float = 0
    hours_s: float = 0


def declared_rollups() -> list[Rollup]:
    return [rollup for sums in (*USAGE_SUMS, *CACHE_SUMS) for rollup in sums.rollups()]


def backfill(store: Store) -> bool:
    """Fill a little more of any rollup that is newer than the store's data. Return whether more may be left."""
    return fill_next(store, declared_rollups())


def expire(store: Store, settings: Settings) -> Horizon:
    """Move the horizon up to the settings' ages, and delete the rows before it."""
    with store.write() as connection:
        kept = _Kept(settings.keep_minutes, settings.keep_hours)
        newest = connection.scalar(sa.select(sa.func.max(usage.c.t)).where(usage.c.step == HOUR))
        horizon = _advance(connection, _horizon_at(max(newest or 0, newest_cache_time(connection)), kept))
        write_state(connection, _KEPT, kept)
    for rollup in declared_rollups():
        _expire_rollup(store, rollup, horizon.of(rollup.keep))
    for step, keep in COARSE_STEPS.items():
        _delete_before(store, coarse_usage, [coarse_usage.c.step == step], horizon.of(keep) - step, step)
    with store.write() as connection:
        connection.execute(xids.delete().where(xids.c.t < horizon.hours))
        forget_curves(connection, horizon.hours)
    add_partitions(store, [int(time.time()) + HOUR])  # so that the fleet does not queue for it at midnight
    return horizon


def expect_history(store: Store, settings: Settings, oldest: int, newest: int) -> None:
    """Move the horizon ahead of a load that is longer than retention, so that it writes only rows that will stay.

    A local command may lack the server's settings, so the longer of the two ages counts.
    """
    with store.read() as connection:
        old, servers = read_horizon(connection), read_state(connection, _KEPT, _Kept())
    kept = _Kept(max(servers.minutes_s, settings.keep_minutes), max(servers.hours_s, settings.keep_hours))
    new = _horizon_at(newest, kept)
    if new.minutes > max(oldest, old.minutes):
        with store.write() as connection:
            _advance(connection, Horizon(new.minutes, new.hours if new.hours > oldest else 0))


def _horizon_at(newest: int, kept: _Kept) -> Horizon:
    """Age counts from the newest data: an old recording keeps its detail, and a wrong clock deletes nothing."""
    now = min(time.time(), newest - newest % HOUR)
    return Horizon(int(now - kept.minutes_s) // HOUR * HOUR, int(now - kept.hours_s) // DAY * DAY)


def _advance(connection: sa.Connection, to: Horizon) -> Horizon:
    lock(connection, [HORIZON])
    old = read_horizon(connection)
    hours = max(old.hours, to.hours)
    horizon = Horizon(max(old.minutes, to.minutes, hours), hours)
    write_state(connection, HORIZON, horizon)
    return horizon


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
            connection.execute(table.delete().where(*conditions, table.c.t < end))
