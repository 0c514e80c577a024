"""States and FLOP utilisation in every table of GPU use, and each job's totals for each of its GPUs."""

import sqlalchemy as sa
from alembic import op

from warpwatch.api.store.migrations import postgres  # pyright: ignore[reportMissingImports]

revision = "0005"
down_revision = "0004"

JUDGED = "working_us unused_us hung_us underfed_us spare_us flop_us flop_known_us"
KEY = "labels job host gpu measured"
TOTALS = f"""first_seen last_seen first_used last_used {JUDGED} gpu_us gpu_util sm_active sm_occupancy
    tensor_active dram_active power_w memory_used_mib sm_clock_mhz throttled"""


def upgrade() -> None:
    for table in ("usage", "job_usage", "gpu_minutes", "coarse_usage"):
        for name in JUDGED.split():
            op.add_column(table, sa.Column(name, sa.BigInteger, nullable=False, server_default=sa.text("0")))
        op.add_column(table, sa.Column("judged_minutes", sa.Integer))
    op.create_table(
        "job_gpus",
        *(
            sa.Column(name, sa.Text if name in ("host", "gpu") else sa.BigInteger, autoincrement=False)
            for name in f"{KEY} {TOTALS}".split()
        ),
        sa.Column("peak_memory_used_mib", sa.Integer),
        sa.Column("judged_minutes", sa.Integer),
        sa.PrimaryKeyConstraint(*KEY.split()),
        sqlite_with_rowid=False,
    )
    postgres.leave_room_for_updates("job_gpus")
    postgres.distribute("job_gpus", "labels")
    # The server judges what is stored already, from the end of the last day.
    last_day = op.get_bind().scalar(sa.text("SELECT max(t) FROM usage WHERE step = 86400"))
    if last_day is not None:
        state = sa.table("state", sa.column("key"), sa.column("value"))
        op.bulk_insert(state, [{"key": "unjudged before", "value": str(last_day + 86400)}])
