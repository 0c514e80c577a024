"""The report of a trace's ranks together. The server's next sweep fills it in for stored traces."""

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
