"""The tables of GPU use, hosts and tokens, as queries see them. Times are Unix seconds unless named."""

import sqlalchemy as sa

from ....core.figures.metrics import NAMES, RANKED

metadata = sa.MetaData()


def key(name: str, kind: type[sa.types.TypeEngine] = sa.BigInteger) -> sa.Column:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def texts(*names: str) -> list[sa.Column]:
    return [sa.Column(name, sa.Text) for name in names]


def integers(*names: str, kind: type[sa.Integer] = sa.BigInteger) -> list[sa.Column]:
    return [sa.Column(name, kind) for name in names]


def _sums(width: int) -> list[sa.Column]:
    """`measured` has a bit for each sum that is known. As part of the key, it keeps the others null."""
    return [key("measured", sa.Integer), *integers("gpu_us", *NAMES[:width])]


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

# The same sums at three levels of detail. A row covers `span` seconds from `t`.
usage = sa.Table("usage", metadata, key("span", sa.Integer), key("t"), key("labels"), *_sums(RANKED))
job_usage = sa.Table(
    "job_usage",
    metadata,
    key("span", sa.Integer),
    *map(key, ("t", "labels", "job")),
    key("host", sa.Text),
    *_sums(len(NAMES)),
)
gpu_minutes = sa.Table(
    "gpu_minutes",
    metadata,
    *map(key, ("t", "labels", "job")),
    key("host", sa.Text),
    key("gpu", sa.Text),
    *_sums(len(NAMES)),
)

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
tokens = sa.Table(
    "tokens",
    metadata,
    key("digest", sa.Text),
    *texts("name", "role", "subject"),
    *integers("created", "revoked"),
)
state = sa.Table("state", metadata, key("key", sa.Text), *texts("value"))
