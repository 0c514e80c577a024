"""Steps that apply only on PostgreSQL or Citus, for migrations to call."""

import sqlalchemy as sa
from alembic import op


def leave_room_for_updates(table: str) -> None:
    """Rows that change every minute can then stay on their page, and their index untouched."""
    if op.get_bind().dialect.name == "postgresql":
        op.execute(f"ALTER TABLE {table} SET (fillfactor = 90)")


def distribute(table: str, column: str | None = None) -> None:
    """On Citus, shard a table by a column, or with no column copy it to every worker."""
    bind = op.get_bind()
    if bind.dialect.name != "postgresql":
        return
    if bind.scalar(sa.text("SELECT count(*) FROM pg_extension WHERE extname = 'citus'")):
        call = sa.func.create_distributed_table(sa.text(f"'{table}', '{column}'"))
        bind.execute(sa.select(call if column else sa.func.create_reference_table(sa.text(f"'{table}'"))))
