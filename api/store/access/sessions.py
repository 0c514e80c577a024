"""Stores browser sessions, and the links that open them. Only hashes of their secrets are stored.

Each names its caller. One that came from a token ends with that token.
"""

import secrets
import time
from collections.abc import Collection

import sqlalchemy as sa

from ....core.times import MINUTE, WEEK, to_datetime
from ....core.wire.access import Caller, Session, Sessions, SignInMethod
from .tables import sessions, signin_links
from .tokens import ID_LENGTH, Identity, digest_of

LIFETIME_S = 2 * WEEK
LINK_LIFETIME_S = 10 * MINUTE
MOST_PER_CALLER = 500


def open_session(connection: sa.Connection, who: Identity, method: SignInMethod, address: str) -> str:
    """Begin a session, and return its secret."""
    return _add(connection, sessions, who, LIFETIME_S, method=method, address=address)


def add_link(connection: sa.Connection, who: Identity) -> str:
    """Return the code of a new sign-in link."""
    return _add(connection, signin_links, who, LINK_LIFETIME_S)


def find_session(connection: sa.Connection, secret: str) -> Identity | None:
    """Return whose a session is, or None if it has ended."""
    return _find(connection, sessions, secret)


def find_link(connection: sa.Connection, code: str) -> Identity | None:
    """Return whose a link is, or None if it is used or expired."""
    return _find(connection, signin_links, code)


def use_link(connection: sa.Connection, code: str) -> bool:
    """Remove a link. Of those who try at once, only one gets True."""
    return bool(
        connection.execute(signin_links.delete().where(signin_links.c.digest == digest_of(code))).rowcount
    )


def read_sessions(connection: sa.Connection, limit: int, offset: int) -> Sessions:
    """List the sessions that have not ended, newest first."""
    ordered = (
        sessions.select().where(_unexpired(sessions)).order_by(sessions.c.created.desc(), sessions.c.digest)
    )
    total = connection.scalar(sa.select(sa.func.count()).where(_unexpired(sessions))) or 0
    return Sessions(total, list(map(_session, connection.execute(ordered.limit(limit).offset(offset)))))


def end_named(connection: sa.Connection, id_or_name: str | None) -> dict[str, Session]:
    """End the session of an id, all of a caller's, or with None everybody's. Return them by their hashes."""
    query = sessions.select().where(_unexpired(sessions))
    if id_or_name is not None:
        names = sa.func.substr(sessions.c.digest, 1, ID_LENGTH), sessions.c.name
        query = query.where(sa.or_(*(name == id_or_name for name in names)))
    ended = {row.digest: _session(row) for row in connection.execute(query)}
    end_sessions(connection, ended)
    return ended


def end_sessions(connection: sa.Connection, digests: Collection[str]) -> int:
    """End the sessions that have these hashes, and return how many there were."""
    return connection.execute(sessions.delete().where(sessions.c.digest.in_(list(digests)))).rowcount


def _unexpired(table: sa.Table) -> sa.ColumnElement[bool]:
    return table.c.expires > int(time.time())


def _add(connection: sa.Connection, table: sa.Table, who: Identity, lifetime_s: int, **more: str) -> str:
    """Add a row, and return its secret. Expired ones, and the oldest of a caller's too many, go here."""
    now, secret = int(time.time()), secrets.token_urlsafe(32)
    owner = {"name": who.caller.name, "role": who.caller.role, "subject": who.caller.subject}
    owner["token_digest"] = who.token_digest
    own = sa.select(table.c.digest).filter_by(**owner).order_by(table.c.created.desc())
    surplus = connection.scalars(own.offset(MOST_PER_CALLER - 1)).all()
    connection.execute(table.delete().where(sa.or_(~_unexpired(table), table.c.digest.in_(surplus))))
    expires = min(now + lifetime_s, who.expires or now + lifetime_s)
    connection.execute(
        table.insert().values(digest=digest_of(secret), created=now, expires=expires, **owner, **more)
    )
    return secret


def _find(connection: sa.Connection, table: sa.Table, secret: str) -> Identity | None:
    row = connection.execute(
        table.select().where(table.c.digest == digest_of(secret), _unexpired(table))
    ).first()
    return Identity(Caller(row.name, row.role, row.subject), row.token_digest) if row else None


def _session(row: sa.Row) -> Session:
    return Session(
        id=row.digest[:ID_LENGTH],
        name=row.name,
        role=row.role,
        subject=row.subject or None,
        method=row.method or None,
        address=row.address or None,
        created=to_datetime(row.created),
        expires=to_datetime(row.expires),
    )
