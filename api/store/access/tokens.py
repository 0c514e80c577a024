"""Stores access tokens, as hashes only."""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from ....core.times import to_datetime
from ....core.wire.access import Caller, Token, TokenRequest, Tokens
from ..db.state import read_state, write_state
from ..usage.tables import hosts
from .tables import sessions, tokens

ID_LENGTH = 12
_REVOCATIONS = "revocations"


class Identity(NamedTuple):
    """A caller who has proved who they are. Without a token, whatever vouched for them is trusted."""

    caller: Caller
    token_digest: str = ""
    expires: int | None = None


def digest_of(secret: str) -> str:
    # A token holds 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def find_identity(connection: sa.Connection, digest: str) -> Identity | None:
    """Return whose a token is, unless it is revoked. It may have expired."""
    row = connection.execute(
        tokens.select().where(tokens.c.digest == digest, tokens.c.revoked.is_(None))
    ).first()
    return Identity(Caller(row.name, row.role, row.subject), digest, row.expires) if row else None


def revoked_digests(connection: sa.Connection) -> Sequence[str]:
    return connection.scalars(sa.select(tokens.c.digest).where(tokens.c.revoked.is_not(None))).all()


def revocations(connection: sa.Connection) -> int:
    """Return a number that changes whenever a token is revoked, so that servers can drop what they cached."""
    return read_state(connection, _REVOCATIONS, 0)


def find_token(connection: sa.Connection, secret: str) -> Token | None:
    """Return the token that has this secret, revoked or not."""
    row = connection.execute(tokens.select().where(tokens.c.digest == digest_of(secret))).first()
    return _token(row) if row else None


def add_token(
    connection: sa.Connection, request: TokenRequest, secret: str, expires: int | None = None
) -> Token:
    """Store a token under its secret's hash."""
    name = request.name or request.subject or request.role
    values = {"digest": digest_of(secret), "name": name, "role": request.role, "subject": request.subject}
    connection.execute(tokens.insert().values(**values, created=int(time.time()), expires=expires))
    return _token(connection.execute(tokens.select().where(tokens.c.digest == values["digest"])).one())


def read_tokens(connection: sa.Connection, limit: int, offset: int) -> Tokens:
    ordered = tokens.select().order_by(tokens.c.role == "host", tokens.c.created, tokens.c.digest)
    rows = connection.execute(ordered.limit(limit).offset(offset)).all()
    total = connection.scalar(sa.select(sa.func.count()).select_from(tokens)) or 0
    return Tokens(total, list(map(_token, rows)))


def revoke_named(connection: sa.Connection, id_or_name: str) -> list[Token]:
    """Revoke the active tokens that have this id or name, and return them."""
    named = sa.or_(sa.func.substr(tokens.c.digest, 1, ID_LENGTH) == id_or_name, tokens.c.name == id_or_name)
    return _revoke(connection, named)


def revoke_digests(connection: sa.Connection, digests: Sequence[str]) -> list[Token]:
    return _revoke(connection, tokens.c.digest.in_(digests))


def revoke_of_host(connection: sa.Connection, host: str) -> None:
    _revoke(connection, _of_host(host))


def host_last_active(connection: sa.Connection, host: str) -> int | None:
    """Return when a host last enrolled or reported, or None if it has no active token."""
    newest = sa.select(sa.func.max(tokens.c.created)).where(_of_host(host), tokens.c.revoked.is_(None))
    issued = connection.scalar(newest)
    seen = connection.scalar(sa.select(hosts.c.last_seen).where(hosts.c.host == host))
    return max(issued, seen or 0) if issued else None


def _of_host(host: str) -> sa.ColumnElement[bool]:
    return sa.and_(tokens.c.role == "host", tokens.c.subject == host)


def _revoke(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[Token]:
    active = sa.and_(which, tokens.c.revoked.is_(None))
    digests = connection.scalars(sa.select(tokens.c.digest).where(active)).all()
    if not digests:
        return []
    chosen = tokens.c.digest.in_(digests)
    connection.execute(tokens.update().where(chosen, active).values(revoked=int(time.time())))
    connection.execute(sessions.delete().where(sessions.c.token_digest.in_(digests)))
    write_state(connection, _REVOCATIONS, time.time_ns())
    return list(map(_token, connection.execute(tokens.select().where(chosen))))


def _token(row: sa.Row) -> Token:
    return Token(
        id=row.digest[:ID_LENGTH],
        name=row.name,
        role=row.role,
        subject=row.subject or None,
        created=to_datetime(row.created),
        revoked=to_datetime(row.revoked) if row.revoked else None,
        expires=to_datetime(row.expires) if row.expires else None,
    )
