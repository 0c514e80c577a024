"""Live targets, traces and their kernels. On Citus these small tables stay on the coordinator."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def create(table: str, key: str, *, texts: str = "", integers: str = "") -> None:
    kinds = dict.fromkeys(texts.split(), sa.Text) | dict.fromkeys(integers.split(), sa.BigInteger)
    columns = (sa.Column(name, kind, autoincrement=False) for name, kind in kinds.items())
    op.create_table(table, *columns, sa.PrimaryKeyConstraint(*key.split()))


def upgrade() -> None:
    create("target_hosts", "host", texts="host", integers="last_seen")
    create(
        "targets",
        "host pid",
        texts="host cluster scheduler job alias workflow user team package",
        integers="pid probe parent rank milli_gpus first_seen",
    )
    for name in ("workflow", "job", "alias"):
        op.create_index(f"targets_{name}", "targets", [name])
    create(
        "traces",
        "id",
        texts="id requested_by origin cluster job workflow user options",
        integers="created_ms start_ms",
    )
    for name in ("created_ms", "workflow"):
        op.create_index(f"traces_{name}", "traces", [name])
    # The report comes last, so that SQLite reads the other columns without following its overflow pages.
    op.create_table(
        "captures",
        sa.Column("trace", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        *(
            sa.Column(name, sa.BigInteger)
            for name in ("pid", "rank", "deadline", "bytes", "index_bytes", "cost_ms", "gpu_ns")
        ),
        *(
            sa.Column(name, sa.Text)
            for name in ("kind", "host", "state", "reason", "remedy", "verdict", "outcome")
        ),
        sa.Column("report", sa.Text),
    )
    op.create_index("captures_deadline", "captures", ["deadline"])
    create(
        "trace_kernels",
        "trace number kernel",
        texts="trace",
        integers="""number kernel total_ns runs occupancy_sum occupancy_ns measured_sm_efficiency_sum
            measured_sm_efficiency_ns measured_active_warps_sum measured_active_warps_ns""",
    )
    create("kernel_names", "id", texts="name short_name", integers="id communication")
