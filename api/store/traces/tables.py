"""The tables of live targets, traces and their kernels. Times are Unix seconds unless named."""

import sqlalchemy as sa

from ..db.schema import integers, key, metadata, texts

# Workflows are stored as reported, and renamed when read.
target_hosts = sa.Table("target_hosts", metadata, key("host", sa.Text), *integers("last_seen"))
targets = sa.Table(
    "targets",
    metadata,
    key("host", sa.Text),
    key("pid"),
    *texts("cluster", "scheduler", "job", "alias", "workflow", "user", "team", "package"),
    *integers("probe", "parent", "rank", "milli_gpus", "first_seen"),
)
traces = sa.Table(
    "traces",
    metadata,
    key("id", sa.Text),
    *integers("created_ms", "start_ms"),
    *texts("requested_by", "origin", "cluster", "job", "workflow", "user", "options"),
    *texts("job_id", "file_name"),  # `job` is the job's alias, if it has one
)
# The ranks of a trace together, once all of its captures have ended. A lone capture's own report serves.
trace_reports = sa.Table("trace_reports", metadata, key("trace", sa.Text), *texts("verdict", "report"))
# `deadline` is null once a capture has ended. One that passes it has failed, whatever `state` says.
captures = sa.Table(
    "captures",
    metadata,
    key("trace", sa.Text),
    key("number"),
    *texts("kind", "host", "state", "reason", "remedy", "verdict", "outcome", "report"),
    *integers("pid", "rank", "deadline", "bytes", "index_bytes", "cost_ms", "gpu_ns"),
)
# Which names a capture uses.
trace_kernels = sa.Table("trace_kernels", metadata, key("trace", sa.Text), key("number"), key("kernel"))
# Rows of little-endian 64-bit integers, one for each kernel: its id and `total_ns`, and its `kernels.DETAILS`.
kernel_amounts = sa.Table(
    "kernel_amounts",
    metadata,
    key("trace", sa.Text),
    key("number"),
    sa.Column("times", sa.LargeBinary),
    sa.Column("details", sa.LargeBinary),
)
kernel_names = sa.Table(
    "kernel_names", metadata, key("id"), *texts("name", "short_name"), *integers("communication")
)
