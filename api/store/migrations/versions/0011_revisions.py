"""The stamps that say which steps' rows have changed. On Citus they stay on the coordinator."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "revisions",
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("t", sa.BigInteger, nullable=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("step", "t"),
        sqlite_with_rowid=False,
    )
