"""Describes the tables of notices, of what they were about, and of owners' exemptions."""

import sqlalchemy as sa

from ..db.schema import integers, key, metadata, texts

notices = sa.Table(
    "notices",
    metadata,
    key("id", sa.Text),
    *texts("kind", "state", "user", "team", "recipient", "subject", "body", "problem", "details"),
    *integers("created", "attempts", "attempted", "due"),
)
# One row for each thing that is told only once, such as a job or an owner's week.
notice_topics = sa.Table(
    "notice_topics", metadata, key("topic", sa.Text), *texts("notice"), *integers("expires")
)
owner_exemptions = sa.Table(
    "owner_exemptions",
    metadata,
    key("id", sa.Text),
    *texts("user", "workflow", "job", "cluster", "reason", "set_by"),
    *integers("starts", "ends"),
)
