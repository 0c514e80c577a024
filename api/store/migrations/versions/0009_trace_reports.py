"""The report of a trace's ranks together, its job's own id, an upload's file name, and packed kernels.

The server's next sweep fills in the report for stored traces.
"""

import json
import struct
from itertools import chain

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

DETAILS = """runs occupancy_sum occupancy_ns measured_sm_efficiency_sum measured_sm_efficiency_ns
    measured_active_warps_sum measured_active_warps_ns"""


def upgrade() -> None:
    op.create_table(
        "trace_reports",
        sa.Column("trace", sa.Text, primary_key=True),
        sa.Column("verdict", sa.Text),
        sa.Column("report", sa.Text),
    )
    for name in ("job_id", "file_name"):
        op.add_column("traces", sa.Column(name, sa.Text))
    connection = op.get_bind()
    # Python joins these, since on Citus `jobs` and `traces` need not be on one node.
    aliased = """SELECT cluster, alias, "user", name FROM jobs JOIN labelsets ON labels = labelsets.id
        WHERE alias = :alias AND alias <> ''"""
    stored = """SELECT id, cluster, job, "user" FROM traces WHERE job <> ''"""
    for trace, *job in connection.execute(sa.text(stored)).all():
        for *other, name in connection.execute(sa.text(aliased), {"alias": job[1]}).all():
            if other == job:
                _set(trace, "job_id", name)
    uploads = "SELECT id FROM traces WHERE origin = 'upload'"
    reports = sa.text("SELECT report FROM captures WHERE trace = :id AND report IS NOT NULL")
    for trace in connection.scalars(sa.text(uploads)).all():
        if report := connection.scalar(reports, {"id": trace}):
            _set(trace, "file_name", json.loads(report)["traces"][0]["file"])
    _pack_kernels()


def _pack_kernels() -> None:
    keys = ("trace", "number")
    packed = op.create_table(
        "kernel_amounts",
        sa.Column("trace", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("times", sa.LargeBinary),
        sa.Column("details", sa.LargeBinary),
    )
    connection, amounts = op.get_bind(), ("total_ns", *DETAILS.split())
    old = sa.table("trace_kernels", *map(sa.column, (*keys, "kernel", *amounts)))
    for key in connection.execute(sa.select(*old.c[keys]).distinct()).all():
        rows = connection.execute(sa.select(*old.c["kernel", *amounts]).filter_by(**key._asdict())).all()
        times, details = (list(chain(*(row[part] for row in rows))) for part in (slice(2), slice(2, None)))
        blobs = (struct.pack(f"<{len(values)}q", *values) for values in (times, details))
        connection.execute(packed.insert().values((*key, *blobs)))
    with op.batch_alter_table("trace_kernels", table_kwargs={"sqlite_with_rowid": False}) as table:
        for name in amounts:
            table.drop_column(name)


def _set(trace: str, column: str, value: str) -> None:
    update = sa.text(f"UPDATE traces SET {column} = :value WHERE id = :id")
    op.get_bind().execute(update, {"value": value, "id": trace})
