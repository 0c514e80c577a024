"""Copies one store into another, empty one."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from ...core.errors import Conflict
from ...core.times import DAY
from .db.database import Store, is_postgres
from .db.state import state
from .db.upsert import upsert
from .usage.partitions import add_partitions, is_partition
from .usage.tables import gpu_minutes

ROWS_AT_ONCE = 10_000


def copy(source: Store, target: Store, progress: Callable[[float], None]) -> int:
    """Copy one snapshot of the source in one transaction, and return the number of rows."""
    schema = sa.MetaData()
    with target.read() as connection:
        schema.reflect(connection, only=lambda name, _: name != "alembic_version" and not is_partition(name))
        tables = [table for table in schema.sorted_tables if table.name != state.name]
        if any(connection.scalar(sa.select(1).select_from(table).limit(1)) for table in tables):
            raise Conflict(f"{target.engine.url} already holds data", "copy to a new, empty database")
    with source.read() as reading:
        if is_postgres(reading):
            reading.execution_options(isolation_level="REPEATABLE READ")
        tables.append(schema.tables[state.name])
        total = sum(reading.scalar(sa.select(sa.func.count()).select_from(table)) or 0 for table in tables)
        with target.write() as writing:
            writing.execute(state.delete())
        add_partitions(target, reading.scalars(sa.select(gpu_minutes.c.t - gpu_minutes.c.t % DAY).distinct()))
        done = 0
        with target.write() as writing:
            for table in tables:
                for rows in reading.execute(
                    table.select().execution_options(yield_per=ROWS_AT_ONCE)
                ).partitions():
                    _insert(writing, table, rows)
                    done += len(rows)
                    progress(done / total)
    return done


def _insert(connection: sa.Connection, table: sa.Table, rows: Sequence[sa.Row]) -> None:
    if "gpu_us" in table.columns:  # nearly all rows, and plain enough for the fast path
        upsert(connection, table, map(tuple, rows))
    else:
        connection.execute(table.insert(), [row._asdict() for row in rows])
