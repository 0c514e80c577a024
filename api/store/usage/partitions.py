"""Minute rows by day. On PostgreSQL each day is a partition, and expires by being dropped."""

from collections.abc import Iterable

import sqlalchemy as sa

from ....core.times import DAY, HOUR
from ..db.database import Store, is_postgres, lock
from ..rollups.periods import read_horizon
from .rows import FIVE_MINUTES
from .tables import gpu_minutes, usage

_PREFIX = f"{gpu_minutes.name}_"
_PARTITIONS = sa.text(
    f"SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = '{gpu_minutes.name}'::regclass"
)


def is_partition(table: str) -> bool:
    return table.startswith(_PREFIX)


def _days(connection: sa.Connection) -> set[int]:
    return {int(name.removeprefix(_PREFIX)) for name in connection.scalars(_PARTITIONS)}


def add_partitions(store: Store, minutes: Iterable[int]) -> None:
    """In a transaction of its own, because it stops every other user of the table."""
    if store.engine.name != "postgresql":
        return
    with store.write() as connection:
        missing = {minute // DAY for minute in minutes} - _days(connection)
        if missing:
            missing = {day for day in missing if day >= read_horizon(connection).minutes // DAY}
            lock(connection, [_PREFIX])
        for day in sorted(missing):
            connection.exec_driver_sql(
                f"CREATE TABLE IF NOT EXISTS {_PREFIX}{day} PARTITION OF {gpu_minutes.name} "
                f"FOR VALUES FROM ({day * DAY}) TO ({(day + 1) * DAY})"
            )


def drop_some_minutes(connection: sa.Connection, before: int) -> bool:
    """Drop the oldest expired rows, few enough that ingest hardly waits. False when none are left."""
    if _delete_oldest(connection, usage, before, usage.c.span == FIVE_MINUTES):
        return True
    if is_postgres(connection):
        lock(connection, [_PREFIX])
        oldest = min(_days(connection), default=None)
        if oldest is None or (oldest + 1) * DAY > before:
            return False
        connection.exec_driver_sql(f"DROP TABLE {_PREFIX}{oldest}")
        return True
    return _delete_oldest(connection, gpu_minutes, before)


def _delete_oldest(
    connection: sa.Connection, table: sa.Table, before: int, *kind: sa.ColumnElement[bool]
) -> bool:
    oldest = connection.scalar(sa.select(sa.func.min(table.c.t)).where(*kind))
    if oldest is None or oldest >= before:
        return False
    connection.execute(table.delete().where(*kind, table.c.t < min(before, oldest + HOUR // 6)))
    return True
