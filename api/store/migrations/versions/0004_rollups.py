"""Rollups' steps and completeness, coarse samples and peak memory."""

import json

import sqlalchemy as sa
from alembic import op

from warpwatch.api.store.migrations import postgres  # pyright: ignore[reportMissingImports]

revision = "0004"
down_revision = "0003"

CACHES = dict.fromkeys(("cache_ranks", "cache_counts", "cache_stages"), (60, 3600, 86400))
STEPS = {"usage": (300, 3600, 21600, 86400, 604800), "job_usage": (3600, 86400), **CACHES}
KEY = "step t labels job host gpu minutes measured"
SUMS = """gpu_us gpu_util sm_active sm_occupancy tensor_active dram_active power_w memory_used_mib fp64_active
    fp32_active fp16_active ipc pcie_tx_mib_s pcie_rx_mib_s nvlink_tx_mib_s nvlink_rx_mib_s temperature_c
    sm_clock_mhz throttled read_mib_s write_mib_s disk_read_mib_s disk_write_mib_s cpu_cores cpu_saturation
    io_pressure network_fs io_wait worker_busy"""
KINDS = {"step": sa.Integer, "minutes": sa.Integer, "host": sa.Text, "gpu": sa.Text}
NO_END_S = 36500 * 86400


def upgrade() -> None:
    connection = op.get_bind()
    for table in STEPS:
        op.execute(f"ALTER TABLE {table} RENAME COLUMN span TO step")
    op.create_table(
        "coarse_usage",
        *(
            sa.Column(name, KINDS.get(name, sa.BigInteger), autoincrement=False)
            for name in f"{KEY} {SUMS}".split()
        ),
        sa.PrimaryKeyConstraint(*KEY.split()),
        sqlite_with_rowid=False,
    )
    for table in ("job_usage", "gpu_minutes", "coarse_usage"):
        op.add_column(table, sa.Column("peak_memory_used_mib", sa.Integer))
    postgres.distribute("coarse_usage", "labels")

    state = sa.table("state", sa.column("key"), sa.column("value"))
    complete = [
        f"{table}/{step}" for table, steps in (STEPS | {"gpu_minutes": (60,)}).items() for step in steps
    ]
    values: dict[str, object] = {"rollups": dict.fromkeys(complete, 0)}
    # A server has applied retention here with settings that are not known, so no load may presume them.
    if connection.scalar(sa.select(state.c.key).where(state.c.key == "horizon")):
        values["retention"] = {"minutes_s": NO_END_S, "hours_s": NO_END_S}
    op.bulk_insert(state, [{"key": key, "value": json.dumps(value)} for key, value in values.items()])
