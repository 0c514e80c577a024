"""Keeps minute rows on PostgreSQL in a partition for each day, which expires by being dropped."""

from collections.abc import Iterable

import sqlalchemy as sa

from ....core.times import DAY
from ..db.database import Store, lock
from ..rollups.narrow_rows import narrow_of
from ..rollups.periods import read_horizon
from .tables import gpu_minutes

_PARENT = narrow_of(gpu_minutes).name
_PREFIX = f"{_PARENT}_"
_PARTITIONS = sa.text(
    f"SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = '{_PARENT}'::regclass"
)


def _days(connection: sa.Connection) -> set[int]:
    return {int(name.removeprefix(_PREFIX)) for name in connection.scalars(_PARTITIONS)}


def add_partitions(store: Store, minutes: Iterable[int]) -> None:
    """Create these minutes' partitions. That stops the table's other users, so it has its own transaction."""
    if store.engine.name != "postgresql":
        return
    with store.write() as connection:
        missing = {minute // DAY for minute in minutes} - _days(connection)
        if missing:
            missing = {day for day in missing if day >= read_horizon(connection).minutes // DAY}
            lock(connection, [_PREFIX])
        for day in sorted(missing):
            connection.exec_driver_sql(
                f"CREATE TABLE IF NOT EXISTS {_PREFIX}{day} PARTITION OF {_PARENT} "
                f"FOR VALUES FROM ({day * DAY}) TO ({(day + 1) * DAY})"
            )


def drop_partitions(store: Store, before: int) -> None:
    """Drop the days that have wholly expired, one in each transaction."""
    while True:
        with store.write() as connection:
            lock(connection, [_PREFIX])
            oldest = min(_days(connection), default=None)
            if oldest is None or (oldest + 1) * DAY > before:
                return
            connection.exec_driver_sql(f"DROP TABLE {_PREFIX}{oldest}")
