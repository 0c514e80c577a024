"""On PostgreSQL, the large tables of sums become views of narrower tables. This is their only rewrite."""

import sqlalchemy as sa
from alembic import op

from warpwatch.api.store.migrations import postgres  # pyright: ignore[reportMissingImports]
from warpwatch.api.store.rollups.narrow import MINUTES_INDEX, SLOTS, Narrow, kind_of  # pyright: ignore[reportMissingImports]

revision = "0012"
down_revision = "0011"

EXTREMES = ("first_seen", "last_seen", "first_used", "last_used", "peak_memory_used_mib", "judged_minutes")
WIDEST_FIRST = ("bigint", "integer", "smallint", "text")  # which leaves no padding between columns
# An index that grows at its end fills its pages, so the shortest step, which has the most rows, comes last.
UNIQUE = {
    "usage": "step DESC, t, labels, measured",
    "job_usage": "step DESC, t, labels, job, host, measured",
    "job_gpus": "labels, job, host, gpu, measured",
}


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name != "postgresql":
        return
    op.execute(
        f"CREATE TABLE {SLOTS} (host text, slot integer, name text NOT NULL, PRIMARY KEY (host, slot))"
    )
    postgres.distribute(SLOTS)
    op.execute(
        f"INSERT INTO {SLOTS} SELECT host, row_number() OVER (PARTITION BY host ORDER BY gpu), gpu "
        "FROM (SELECT DISTINCT host, gpu FROM gpu_minutes UNION SELECT DISTINCT host, gpu FROM job_gpus) AS gpus"
    )
    job_days = connection.scalar(sa.text("SELECT pg_get_viewdef('job_days'::regclass)"))
    op.execute("DROP VIEW job_days")
    for name in ("gpu_minutes", *UNIQUE):
        _narrow(connection, name)
    connection.exec_driver_sql(f"CREATE VIEW job_days AS {job_days}")


def _narrow(connection: sa.Connection, view: str) -> None:
    inspector = sa.inspect(connection)
    names = [column["name"] for column in inspector.get_columns(view)]
    keys = tuple(inspector.get_pk_constraint(view)["constrained_columns"])
    extremes = tuple(name for name in names if name in EXTREMES)
    narrow = Narrow(view, keys, extremes, tuple(name for name in names if name not in keys + extremes))
    table = narrow.name
    stored = sorted(narrow.stored(names), key=lambda name: WIDEST_FIRST.index(kind_of(name)))
    columns = ", ".join(f"{name} {kind_of(name)}{' NOT NULL' * (name in keys)}" for name in stored)
    if view in UNIQUE:
        op.execute(f"CREATE TABLE {table} ({columns})")
        postgres.leave_room_for_updates(table)
    else:
        op.execute(f"CREATE TABLE {table} ({columns}) PARTITION BY RANGE (t)")
        for partition, bounds in connection.execute(
            sa.text(
                "SELECT relname, pg_get_expr(relpartbound, oid) FROM pg_inherits JOIN pg_class ON oid = inhrelid "
                f"WHERE inhparent = '{view}'::regclass"
            )
        ).all():
            op.execute(f"CREATE TABLE {table}{partition.removeprefix(view)} PARTITION OF {table} {bounds}")
    postgres.distribute(table, "labels")

    given = ", ".join("slot AS gpu" if name == "gpu" else f"wide.{name}" for name in names)
    slots = f" JOIN {SLOTS} AS slots ON slots.host = wide.host AND name = gpu" if "gpu" in keys else ""
    op.execute(narrow.insert(names, f"(SELECT {given} FROM {view} AS wide{slots}) AS given"))
    op.execute(f"DROP TABLE {view}")
    if view in UNIQUE:
        op.execute(f"CREATE UNIQUE INDEX {table}_key ON {table} ({UNIQUE[view]})")
        op.execute(f"ALTER TABLE {table} REPLICA IDENTITY USING INDEX {table}_key")
    else:
        op.execute(f"CREATE INDEX {table}_hosts ON {table} ({', '.join(MINUTES_INDEX)})")
    shown = ", ".join(f"{narrow.shown('stored', name)} AS {name}" for name in names)
    op.execute(f"CREATE VIEW {view} AS SELECT {shown} FROM {table} AS stored")
    op.execute(f"ANALYZE {table}")
