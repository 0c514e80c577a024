"""The report of a trace's ranks together, its job's own id, and an upload's file name.

The server's next sweep fills in the report for stored traces.
"""

import json

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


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


def _set(trace: str, column: str, value: str) -> None:
    update = sa.text(f"UPDATE traces SET {column} = :value WHERE id = :id")
    op.get_bind().execute(update, {"value": value, "id": trace})
