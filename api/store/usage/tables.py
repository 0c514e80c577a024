"""The tables of GPU use, hosts and tokens, as queries see them. Times are Unix seconds unless named."""

from collections.abc import Sequence

import sqlalchemy as sa

from ....core.figures.metrics import BY_NAME, MEMORY, METRICS, NAMES, PEAKS, RANKED, Judged
from ....core.times import DAY, HOUR, MINUTE, WEEK
from ..db.schema import integers, key, metadata, texts
from ..rollups.definition import FIVE_MINUTES, MAXIMUM, MINIMUM, SUM, SumsTable, amounts

PEAK_COLUMNS = tuple(f"peak_{metric.name}" for metric in PEAKS)


# What a job's totals for one GPU keep, in the order of their ids.
JOB_GPU_METRICS = (*METRICS[: MEMORY + 1], BY_NAME["sm_clock_mhz"], BY_NAME["throttled"])


def _sums(metrics: Sequence[str]) -> list[sa.Column]:
    """`judged_minutes` is null only in a row from before states were kept, until it is judged."""
    judged_by = amounts(MAXIMUM, "judged_minutes", kind=sa.Integer)
    return [*judged_by, *amounts(SUM, *Judged._fields, "gpu_us", *metrics)]


def _detailed(metrics: Sequence[str] = NAMES) -> list[sa.Column]:
    return [*amounts(MAXIMUM, *PEAK_COLUMNS, kind=sa.Integer), *_sums(metrics)]


# `workflow` and `team` are the reported ones after the operator's rules.
labelsets = sa.Table(
    "labelsets",
    metadata,
    key("id"),
    *texts("cluster", "workflow", "user", "team", "package", "model", "source", "cause", "origin"),
    *texts("reported_workflow", "reported_team"),
    *integers("max_warps", "shared", kind=sa.Integer),
)
jobs = sa.Table(
    "jobs",
    metadata,
    key("labels"),
    key("job"),
    *integers("first_seen", "last_seen"),
    *texts("name", "alias", "scheduler"),
)

# The same sums at three levels of detail. `measured` has a bit for each metric that is known. As part of the
# key, it keeps the other sums null. A narrow table is a view on PostgreSQL: change it through `rollups.writing`.
_HOLDER = ("t", "labels", "job")
gpu_minutes = sa.Table(
    "gpu_minutes",
    metadata,
    *map(key, _HOLDER),
    key("host", sa.Text),
    key("gpu", sa.Text),
    key("measured"),
    *_detailed(),
    info={"narrow": True, "unique": False},
)
job_usage = sa.Table(
    "job_usage",
    metadata,
    key("step", sa.Integer),
    *map(key, _HOLDER),
    key("host", sa.Text),
    key("measured"),
    *_detailed(),
    info={"narrow": True},
)
usage = sa.Table(
    "usage",
    metadata,
    key("step", sa.Integer),
    *map(key, ("t", "labels", "measured")),
    *_sums(NAMES[:RANKED]),
    info={"narrow": True},
)
# Samples that are longer than a minute, one row each. `step` is the one of `COARSE_STEPS` that they fit in.
coarse_usage = sa.Table(
    "coarse_usage",
    metadata,
    key("step", sa.Integer),
    *map(key, _HOLDER),
    key("host", sa.Text),
    key("gpu", sa.Text),
    key("minutes", sa.Integer),
    key("measured"),
    *_detailed(),
)
# A job's totals for each of its GPUs, for good. Time that nobody holds has none.
job_gpus = sa.Table(
    "job_gpus",
    metadata,
    *map(key, ("labels", "job")),
    key("host", sa.Text),
    key("gpu", sa.Text),
    key("measured"),
    *amounts(MINIMUM, "first_seen"),
    *amounts(MAXIMUM, "last_seen"),
    *amounts(MINIMUM, "first_used"),
    *amounts(MAXIMUM, "last_used"),
    *_detailed([metric.name for metric in JOB_GPU_METRICS]),
    info={"narrow": True},
)

BY_GPU = SumsTable(gpu_minutes, {MINUTE: "minutes"}, coarse=coarse_usage)
BY_JOB = SumsTable(job_usage, {HOUR: "hours", DAY: "forever"}, source=BY_GPU, coarse=coarse_usage)
BY_LABELS = SumsTable(
    usage,
    # Without five minutes and six hours, a ragged start could take 23 hours' rows, and every GPU's of 59 minutes.
    {FIVE_MINUTES: "minutes", HOUR: "hours", 6 * HOUR: "hours", DAY: "forever", WEEK: "forever"},
    source=BY_JOB,
    coarse=coarse_usage,
    measured_bits=(1 << RANKED) - 1,
)
USAGE_SUMS = (BY_GPU, BY_JOB, BY_LABELS)

hosts = sa.Table(
    "hosts",
    metadata,
    key("host", sa.Text),
    *texts("cluster", "origin", "state"),
    *integers("last_seen", "silent_after", "clock_skew_ms"),
    *texts("status"),
)
streams = sa.Table(
    "streams",
    metadata,
    key("host", sa.Text),
    key("stream", sa.Text),
    *integers("sequence", "first_seen", "last_seen"),
)
spans = sa.Table(
    "spans", metadata, key("host", sa.Text), key("gpu", sa.Text), key("start_ms"), *integers("end_ms")
)
xids = sa.Table(
    "xids", metadata, key("host", sa.Text), key("t"), key("gpu", sa.Text), key("code", sa.Integer)
)
