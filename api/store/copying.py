"""Copies one store into another, empty one."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from ...core.errors import Conflict
from ...core.times import DAY
from .db.database import Store, is_postgres
from .db.state import state
from .rollups.narrow import is_behind_view
from .rollups.writing import add_rows
from .usage.partitions import add_partitions
from .usage.tables import coarse_usage, gpu_minutes, job_gpus, job_usage, usage

ROWS_AT_ONCE = 10_000
_SUMS = {table.name: table for table in (usage, job_usage, job_gpus, coarse_usage, gpu_minutes)}


def copy(source: Store, target: Store, progress: Callable[[float], None]) -> int:
    """Copy one snapshot of the source in one transaction, and return the number of rows."""
    schema = sa.MetaData()
    with target.read() as connection:
        apart = ("alembic_version", *_SUMS)
        schema.reflect(connection, only=lambda name, _: name not in apart and not is_behind_view(name))
        tables = [*(table for table in schema.sorted_tables if table.name != state.name), *_SUMS.values()]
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
    if table.name in _SUMS:
        add_rows(connection, table, map(tuple, rows))
    else:
        connection.execute(table.insert(), [row._asdict() for row in rows])
