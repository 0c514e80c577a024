"""Decides which tokens and sign-in links are issued and revoked, and which hosts may enrol."""

import time
from contextlib import suppress

from msgspec.structs import asdict

from ..core.errors import BadInput, Forbidden, NotFound
from ..core.process.home import new_secret
from ..core.times import LAST_MOMENT, MINUTE, is_duration, parse_duration, parse_iso
from ..core.wire.access import Enrolment, NewToken, SignInLink, Token, TokenRequest
from .store.access import sessions
from .store.access.tokens import (
    Identity,
    add_token,
    find_token,
    host_last_active,
    revoke_named,
    revoke_of_host,
)
from .store.db.database import Connection, lock

REENROL_AFTER_S = 10 * MINUTE


def create_token(connection: Connection, request: TokenRequest) -> NewToken:
    """Issue a token. The answer is the only place that holds its secret."""
    _check_subject(request)
    secret = new_secret(request.role)
    expires = _expiry(request.expires.strip()) if request.expires else None
    return NewToken(**asdict(add_token(connection, request, secret, expires)), token=secret)


def _expiry(text: str) -> int:
    now = time.time()
    with suppress(ValueError, OverflowError):
        moment = now + parse_duration(text) if is_duration(text) else parse_iso(text)
        if now < moment <= LAST_MOMENT:
            return int(moment)
    raise BadInput(
        f"a token cannot expire at {text!r}",
        "give a time from now, such as 90d, or a future date as YYYY-MM-DD",
    )


def create_link(connection: Connection, who: Identity) -> SignInLink:
    """Issue a link that opens one session for the caller."""
    return SignInLink(f"/signin?code={sessions.add_link(connection, who)}", sessions.LINK_LIFETIME_S)


def revoke_token(connection: Connection, id_or_name: str) -> Token:
    """Revoke one token. The error for a name that several share rolls the transaction back."""
    revoked = revoke_named(connection, id_or_name)
    if not revoked:
        raise NotFound(
            f"no active token has the id or name {id_or_name!r}", "`warpwatch token list` shows them"
        )
    if len(revoked) > 1:
        raise BadInput(
            f"{len(revoked)} tokens are named {id_or_name!r}", "give an id from `warpwatch token list`"
        )
    return revoked[0]


def enrol(connection: Connection, request: Enrolment) -> Token:
    """Register a host's own token. A name is given away again only once its host has gone quiet."""
    host = request.host
    lock(connection, [f"enrol {host}"])
    if known := find_token(connection, request.token):
        if known.revoked or known.subject != host:
            raise Forbidden(
                f"the token of {host} was revoked", "delete its host-*.token file to enrol it again"
            )
        return known
    if (active := host_last_active(connection, host)) and active > time.time() - REENROL_AFTER_S:
        raise Forbidden(
            f"another daemon is enrolled as {host}",
            "on one machine stop one of them; on two, give this one its own WARPWATCH_HOST, revoke that token, "
            f"or wait until it has been silent for {REENROL_AFTER_S // MINUTE} minutes",
        )
    _check_subject(wanted := TokenRequest("host", subject=host))
    revoke_of_host(connection, host)
    return add_token(connection, wanted, request.token)


def _check_subject(request: TokenRequest) -> None:
    if (request.role in ("user", "host")) != bool(request.subject):
        raise BadInput(
            "a `user` token needs --user and a `host` token needs --host; the other roles take neither"
        )
