"""The view `job_days`, which docs/report.md promises to analysts."""

from alembic import op

revision = "0008"
down_revision = "0007"

FRACTIONS = {
    "gpu_util": "gpu_util",
    "sm_efficiency": "sm_active",
    "warp_fill": "sm_occupancy",
    "tensor_active": "tensor_active",
    "dram_active": "dram_active",
}
HOURS = {
    "gpu_hours": "gpu_us",
    **{f"{state}_gpu_hours": f"{state}_us" for state in ("working", "unused", "hung", "underfed")},
    "unknown_gpu_hours": "gpu_us - working_us - unused_us - hung_us - underfed_us",
    "recoverable_gpu_hours": "unused_us + hung_us + spare_us",
}


def upgrade() -> None:
    def total(amount: str) -> str:
        return f"CAST(sum({amount}) AS double precision)"

    def mean(column: str) -> str:
        measured_us = total(f"CASE WHEN u.{column} IS NOT NULL THEN gpu_us END")
        return f"{total(f'u.{column}')} / NULLIF({measured_us}, 0)"

    postgres = op.get_bind().dialect.name == "postgresql"
    day = "DATE '1970-01-01' + CAST(u.t / 86400 AS integer)" if postgres else "date(u.t, 'unixepoch')"
    figures = [
        *(f"{total(amount)} / 3600000000 AS {name}" for name, amount in HOURS.items()),
        *(f"{mean(column)} AS {name}" for name, column in FRACTIONS.items()),
        f"{total('flop_us')} / NULLIF({total('flop_known_us')}, 0) AS flop_util",
    ]
    keys = 'l.cluster, j.name, l.workflow, l."user", l.team, l.model, l.origin'
    op.execute(
        f"CREATE VIEW job_days AS SELECT {day} AS day, l.cluster, j.name AS job, l.workflow, "
        f'l."user" AS user_name, l.team, l.model, l.origin, {", ".join(figures)} '
        "FROM job_usage AS u JOIN labelsets AS l ON l.id = u.labels "
        "JOIN jobs AS j ON j.labels = u.labels AND j.job = u.job "
        f"WHERE u.step = 86400 AND l.workflow != '' GROUP BY u.t, {keys}"
    )
