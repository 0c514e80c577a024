"""Tables of notices and of owners' exemptions. On Citus they stay on the coordinator."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def create(table: str, texts: tuple[str, ...], integers: tuple[str, ...]) -> None:
    op.create_table(
        table,
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in integers),
        sa.PrimaryKeyConstraint(texts[0]),
    )


def upgrade() -> None:
    create(
        "notices",
        ("id", "kind", "state", "user", "team", "recipient", "subject", "body", "problem", "details"),
        ("created", "attempts", "attempted", "due"),
    )
    op.create_index("notices_by_time", "notices", ["created"])
    op.create_index("notices_by_state", "notices", ["state"])
    create("notice_topics", ("topic", "notice"), ("expires",))
    create(
        "owner_exemptions",
        ("id", "user", "workflow", "job", "cluster", "reason", "set_by"),
        ("starts", "ends"),
    )
