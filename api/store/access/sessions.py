"""Stores browser sessions. Each stands for a token and ends with it. Only hashes are stored."""

import secrets
import time

import msgspec
import sqlalchemy as sa

from ....core.times import WEEK
from ..db.state import read_state, state, write_state
from .tokens import digest_of

LIFETIME_S = 2 * WEEK
MOST_PER_TOKEN = 500
_PREFIX = "session "


class _Session(msgspec.Struct):
    token_digest: str = ""
    expires: float = 0


def open_session(connection: sa.Connection, token_digest: str) -> str:
    """Begin a session, and return its secret. Expired ones, and the oldest of too many, end here."""
    now, secret = time.time(), secrets.token_urlsafe(32)
    rows = connection.execute(state.select().where(state.c.key.startswith(_PREFIX)))
    stored = {key: msgspec.json.decode(value, type=_Session) for key, value in rows}
    own = sorted((s.expires, key) for key, s in stored.items() if s.token_digest == token_digest)
    ended = [key for key, s in stored.items() if s.expires < now] + [
        key for _, key in own[: 1 - MOST_PER_TOKEN]
    ]
    connection.execute(state.delete().where(state.c.key.in_(ended[:10_000])))
    write_state(connection, _key(secret), _Session(token_digest, now + LIFETIME_S))
    return secret


def token_digest_of(connection: sa.Connection, secret: str) -> str | None:
    """Return the hash of the token behind a session, or None if the session has ended."""
    session = read_state(connection, _key(secret), _Session())
    return session.token_digest if session.expires > time.time() else None


def end_session(connection: sa.Connection, secret: str) -> None:
    connection.execute(state.delete().where(state.c.key == _key(secret)))


def _key(secret: str) -> str:
    return _PREFIX + digest_of(secret)
