"""Tables of sessions and sign-in links, and tokens that expire. On Citus they stay on the coordinator."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

OLD_PREFIX = "session "
OLD_LIFETIME_S = 14 * 86400


def create(table: str, *more_texts: str) -> sa.Table:
    texts = ("digest", "name", "role", "subject", "token_digest", *more_texts)
    return op.create_table(
        table,
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("created", "expires")),
        sa.PrimaryKeyConstraint("digest"),
    )


def upgrade() -> None:
    op.add_column("tokens", sa.Column("expires", sa.BigInteger))
    create("signin_links")
    sessions = create("sessions", "method", "address")

    connection = op.get_bind()
    tokens = {
        row.digest: row for row in connection.execute(sa.text("SELECT * FROM tokens WHERE role != 'host'"))
    }
    state = sa.table("state", sa.column("key", sa.Text), sa.column("value"))
    is_session, rows = state.c.key.startswith(OLD_PREFIX), []
    for key, value in connection.execute(state.select().where(is_session)).all():
        old = json.loads(value)
        token, expires = tokens.get(old["token_digest"]), int(old["expires"])
        if token is None or token.revoked is None:  # the admin token has no row
            name, role, subject = (token.name, token.role, token.subject) if token else ("admin", "admin", "")
            rows.append(
                {"digest": key.removeprefix(OLD_PREFIX), "token_digest": old["token_digest"]}
                | {"name": name, "role": role, "subject": subject, "method": "", "address": ""}
                | {"created": expires - OLD_LIFETIME_S, "expires": expires}
            )
    op.bulk_insert(sessions, rows)
    connection.execute(state.delete().where(is_session))
