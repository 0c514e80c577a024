"""Embedding-cache counts, stage times and miss-ratio curves."""

import sqlalchemy as sa
from alembic import op

from warpwatch.api.store.migrations import postgres  # pyright: ignore[reportMissingImports]

revision = "0003"
down_revision = "0002"

TEXTS = ("host", "name", "stage", "tables", "curve")
COUNTS = "l1_hits l1_misses dram_hits dram_misses l2_hits l2_misses ssd_hits ssd_misses default_rows"


def create(table: str, key: str, values: str) -> None:
    columns = (
        sa.Column(name, sa.Text if name in TEXTS else sa.BigInteger, autoincrement=False)
        for name in f"{key} {values}".split()
    )
    op.create_table(
        table, *columns, sa.PrimaryKeyConstraint(*key.split()), sqlite_with_rowid=table == "caches"
    )
    postgres.leave_room_for_updates(table)


def upgrade() -> None:
    create(
        "caches",
        "labels job host rank name",
        "first_seen last_seen tbe_id row_bytes capacity_rows tables curve",
    )
    create("cache_ranks", "labels span t job host rank", f"{COUNTS} miss_us elapsed_us")
    create("cache_counts", "labels span t job host rank name", COUNTS)
    create("cache_stages", "labels span t job host rank name stage", "calls total_us")
    for table in ("caches", "cache_ranks", "cache_counts", "cache_stages"):
        postgres.distribute(table, "labels")
