"""Access tokens. Only their hashes are stored."""

import hashlib
import time

import sqlalchemy as sa

from ....core.errors import BadInput, Forbidden, NotFound
from ....core.process.home import new_secret
from ....core.times import MINUTE, to_datetime
from ....core.wire.access import Caller, Enrolment, NewToken, Token, TokenRequest, Tokens
from ..db.database import lock
from ..db.state import read_state, write_state
from ..usage.tables import hosts, tokens

REENROL_AFTER_S = 10 * MINUTE
_ID_LENGTH = 12
_REVOCATIONS = "revocations"


def digest_of(secret: str) -> str:
    # A token holds 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def find_caller(connection: sa.Connection, digest: str) -> Caller | None:
    query = sa.select(tokens.c.name, tokens.c.role, tokens.c.subject)
    row = connection.execute(query.where(tokens.c.digest == digest, tokens.c.revoked.is_(None))).first()
    return Caller(*row) if row else None


def revocations(connection: sa.Connection) -> int:
    """Changes whenever a token is revoked, so that servers know to forget what they cached."""
    return read_state(connection, _REVOCATIONS, 0)


def create_token(connection: sa.Connection, request: TokenRequest, secret: str | None = None) -> NewToken:
    if (request.role in ("user", "host")) != bool(request.subject):
        raise BadInput(
            "a `user` token needs --user and a `host` token needs --host; the other roles take neither"
        )
    secret = secret or new_secret(request.role)
    name = request.name or request.subject or request.role
    values = {"digest": digest_of(secret), "name": name, "role": request.role, "subject": request.subject}
    row = connection.execute(
        tokens.insert().values(**values, created=int(time.time())).returning(tokens)
    ).one()
    return NewToken(**_described(row), token=secret)


def list_tokens(connection: sa.Connection, limit: int, offset: int) -> Tokens:
    ordered = tokens.select().order_by(tokens.c.role == "host", tokens.c.created, tokens.c.digest)
    rows = connection.execute(ordered.limit(limit).offset(offset)).all()
    total = connection.scalar(sa.select(sa.func.count()).select_from(tokens)) or 0
    return Tokens(total, [Token(**_described(row)) for row in rows])


def revoke_token(connection: sa.Connection, id_or_name: str) -> Token:
    named = sa.or_(sa.func.substr(tokens.c.digest, 1, _ID_LENGTH) == id_or_name, tokens.c.name == id_or_name)
    revoked = _revoke(connection, named)
    if not revoked:
        raise NotFound(
            f"no active token has the id or name {id_or_name!r}: `warpwatch token list` shows them"
        )
    if len(revoked) > 1:
        raise BadInput(
            f"{len(revoked)} tokens are named {id_or_name!r}: give an id from `warpwatch token list`"
        )
    return Token(**_described(revoked[0]))


def _revoke(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[sa.Row]:
    update = tokens.update().where(which, tokens.c.revoked.is_(None)).values(revoked=int(time.time()))
    revoked = list(connection.execute(update.returning(tokens)))
    if revoked:
        write_state(connection, _REVOCATIONS, time.time_ns())
    return revoked


def enrol(connection: sa.Connection, request: Enrolment) -> Token:
    """Register a host's own token. A name is given away again only once its host has gone quiet."""
    lock(connection, [f"enrol {request.host}"])
    of_host = sa.and_(tokens.c.role == "host", tokens.c.subject == request.host)
    known = connection.execute(tokens.select().where(tokens.c.digest == digest_of(request.token))).first()
    if known and (known.revoked or known.subject != request.host):
        raise Forbidden(
            f"the token of {request.host} was revoked: delete its host-*.token file to enrol it again"
        )
    if known:
        return Token(**_described(known))
    issued = connection.scalar(
        sa.select(sa.func.max(tokens.c.created)).where(of_host, tokens.c.revoked.is_(None))
    )
    seen = connection.scalar(sa.select(hosts.c.last_seen).where(hosts.c.host == request.host))
    if issued and max(issued, seen or 0) > time.time() - REENROL_AFTER_S:
        raise Forbidden(
            f"another daemon is enrolled as {request.host}: give this one its own WARPWATCH_HOST, revoke that "
            f"token, or wait until it has been silent for {REENROL_AFTER_S // MINUTE} minutes"
        )
    _revoke(connection, of_host)
    create_token(connection, TokenRequest("host", subject=request.host), request.token)
    return enrol(connection, request)


def _described(row: sa.Row) -> dict:
    return {
        "id": row.digest[:_ID_LENGTH],
        "name": row.name,
        "role": row.role,
        "subject": row.subject or None,
        "created": to_datetime(row.created),
        "revoked": to_datetime(row.revoked) if row.revoked else None,
    }
