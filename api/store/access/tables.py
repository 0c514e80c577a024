"""Describes the tables of tokens, sessions and sign-in links. Each is keyed by the hash of its secret."""

import sqlalchemy as sa

from ..db.schema import integers, key, metadata, texts

tokens = sa.Table(
    "tokens",
    metadata,
    key("digest", sa.Text),
    *texts("name", "role", "subject"),
    *integers("created", "revoked", "expires"),
)
sessions = sa.Table(
    "sessions",
    metadata,
    key("digest", sa.Text),
    *texts("name", "role", "subject", "token_digest", "method", "address"),
    *integers("created", "expires"),
)
signin_links = sa.Table(
    "signin_links",
    metadata,
    key("digest", sa.Text),
    *texts("name", "role", "subject", "token_digest"),
    *integers("created", "expires"),
)
