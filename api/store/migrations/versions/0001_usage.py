"""GPU use, hosts, tokens and the store's own state."""

import sqlalchemy as sa
from alembic import op

# Alembic loads this file outside its package, so the import is absolute.
from warpwatch.api.store.migrations import postgres  # pyright: ignore[reportMissingImports]

revision = "0001"
down_revision = None

RANKED = "gpu_util sm_active sm_occupancy tensor_active dram_active power_w"
DETAILED = f"""{RANKED} memory_used_mib fp64_active fp32_active fp16_active ipc pcie_tx_mib_s pcie_rx_mib_s
    nvlink_tx_mib_s nvlink_rx_mib_s temperature_c sm_clock_mhz throttled read_mib_s write_mib_s disk_read_mib_s
    disk_write_mib_s cpu_cores cpu_saturation io_pressure network_fs io_wait worker_busy"""


def columns(kind: type[sa.types.TypeEngine], names: str, nullable: bool = False) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=nullable, autoincrement=False) for name in names.split()]


def create(table: str, key: str, *groups: list[sa.Column], partition_by: str | None = None) -> None:
    op.create_table(
        table,
        *(column for group in groups for column in group),
        sa.PrimaryKeyConstraint(*key.split()),
        sqlite_with_rowid=False,
        postgresql_partition_by=partition_by,
    )


def upgrade() -> None:
    big, small, text = sa.BigInteger, sa.Integer, sa.Text
    create(
        "labelsets",
        "id",
        columns(big, "id"),
        columns(
            text,
            "cluster workflow user team package model source cause origin reported_workflow reported_team",
        ),
        columns(small, "max_warps shared"),
    )
    for name in ("workflow", "team", "user"):
        op.create_index(f"labelsets_{name}", "labelsets", [name])
    create(
        "jobs",
        "labels job",
        columns(big, "labels job first_seen last_seen"),
        columns(text, "name alias scheduler"),
    )
    op.create_index("jobs_name", "jobs", ["name"])
    has_alias = sa.text("alias != ''")
    op.create_index("jobs_alias", "jobs", ["alias"], sqlite_where=has_alias, postgresql_where=has_alias)
    create(
        "usage",
        "span t labels measured",
        columns(small, "span"),
        columns(big, "t labels"),
        columns(small, "measured"),
        columns(big, "gpu_us"),
        columns(big, RANKED, nullable=True),
    )
    create(
        "job_usage",
        "span t labels job host measured",
        columns(small, "span"),
        columns(big, "t labels job"),
        columns(text, "host"),
        columns(small, "measured"),
        columns(big, "gpu_us"),
        columns(big, DETAILED, nullable=True),
    )
    create(
        "gpu_minutes",
        "t labels job host gpu measured",
        columns(big, "t labels job"),
        columns(text, "host gpu"),
        columns(small, "measured"),
        columns(big, "gpu_us"),
        columns(big, DETAILED, nullable=True),
        partition_by="RANGE (t)",
    )
    create(
        "hosts",
        "host",
        columns(text, "host cluster origin state"),
        columns(big, "last_seen silent_after clock_skew_ms", nullable=True),
        columns(text, "status", nullable=True),
    )
    create(
        "streams", "host stream", columns(text, "host stream"), columns(big, "sequence first_seen last_seen")
    )
    create("spans", "host gpu start_ms", columns(text, "host gpu"), columns(big, "start_ms end_ms"))
    create(
        "xids",
        "host t gpu code",
        columns(text, "host"),
        columns(big, "t"),
        columns(text, "gpu"),
        columns(small, "code"),
    )
    create(
        "tokens",
        "digest",
        columns(text, "digest name role subject"),
        columns(big, "created"),
        columns(big, "revoked", nullable=True),
    )
    op.create_index("tokens_subject", "tokens", ["subject"])
    create("state", "key", columns(text, "key value"))

    for table in ("jobs", "usage", "job_usage", "hosts", "streams", "spans"):
        postgres.leave_room_for_updates(table)
    postgres.distribute("labelsets")
    for table in ("jobs", "usage", "job_usage", "gpu_minutes"):
        postgres.distribute(table, "labels")
