"""Lets minute and hour rows expire. Day and week rows stay, so old time can always be ranked."""

import time

import sqlalchemy as sa

from ...core.settings import Settings
from ...core.times import DAY, HOUR
from .caches.rows import expire_caches, newest_cache_time
from .db.database import Store, lock
from .db.state import write_state
from .rollups.periods import HORIZON, Horizon, read_horizon
from .usage.partitions import add_partitions, drop_some_minutes
from .usage.rows import QUARTER_DAY
from .usage.tables import job_usage, usage, xids


def expire(store: Store, settings: Settings) -> Horizon:
    horizon = _advance(store, settings)
    more = True
    while more:
        with store.write() as connection:
            more = drop_some_minutes(connection, horizon.minutes)
    for table in (usage, job_usage):
        more = True
        while more:
            with store.write() as connection:
                more = _drop_oldest_hour(connection, table, horizon.hours)
    with store.write() as connection:
        connection.execute(xids.delete().where(xids.c.t < horizon.hours))
    expire_caches(store, horizon)
    add_partitions(store, [int(time.time()) + HOUR])  # so that the fleet does not queue for it at midnight
    return horizon


def _advance(store: Store, settings: Settings) -> Horizon:
    """Age counts from the newest data: an old recording keeps its detail, and a wrong clock deletes nothing."""
    with store.write() as connection:
        lock(connection, [HORIZON])
        old = read_horizon(connection)
        newest = connection.scalar(sa.select(sa.func.max(usage.c.t)).where(usage.c.span == HOUR))
        now = min(time.time(), max(newest or 0, newest_cache_time(connection)))
        hours = max(old.hours, int(now - settings.keep_hours) // DAY * DAY)
        horizon = Horizon(max(old.minutes, hours, int(now - settings.keep_minutes) // HOUR * HOUR), hours)
        write_state(connection, HORIZON, horizon)
    return horizon


def _drop_oldest_hour(connection: sa.Connection, table: sa.Table, before: int) -> bool:
    hourly = table.c.span == HOUR
    oldest = connection.scalar(sa.select(sa.func.min(table.c.t)).where(hourly, table.c.t < before))
    if oldest is not None:
        connection.execute(table.delete().where(table.c.span.in_((HOUR, QUARTER_DAY)), table.c.t <= oldest))
    return oldest is not None
