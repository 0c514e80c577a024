"""Manages tokens, sessions, enrolment and rules, and says what this server is."""

import logging
import time
from typing import Annotated

from fastapi import Path, Response

from ...core.errors import NotFound
from ...core.rules import Rules
from ...core.version import VERSION
from ...core.wire.access import (
    Enrolment,
    NewToken,
    ServerInfo,
    Sessions,
    SignInLink,
    Token,
    TokenRequest,
    Tokens,
)
from ...core.wire.batch import FORMAT
from .. import tokens
from ..auth import Admin, Anyone, Joiner, Viewer, allow_without_session
from ..http import NAME_RULES, Limit, Offset, documents, json_body, new_router, respond
from ..privacy import rules_for
from ..services import Services, TheServices
from ..store.access import sessions
from ..store.access.tokens import Identity, read_tokens
from ..store.usage import labels

MAX_RULES_BYTES = 16 << 20

log = logging.getLogger(__name__)
router = new_router("administration")
IdOrName = Annotated[str, Path(description="Its id, or its name", **NAME_RULES)]


@router.get("/server", **documents(ServerInfo))
async def server(caller: Anyone) -> Response:
    """The server's version and clock, and who it takes the caller for."""
    return respond(ServerInfo(VERSION, FORMAT, time.time(), caller))


@router.get("/tokens", **documents(Tokens))
def list_tokens(_: Admin, services: TheServices, limit: Limit = 100, offset: Offset = 0) -> Response:
    """Tokens, without their secrets."""
    with services.store.read() as connection:
        return respond(read_tokens(connection, limit, offset))


@router.post("/tokens", **documents(NewToken, TokenRequest, 201))
def create_token(
    caller: Admin, services: TheServices, wanted: Annotated[TokenRequest, json_body(TokenRequest)]
) -> Response:
    """Make a token. Its secret is shown this once."""
    with services.store.write() as connection:
        token = tokens.create_token(connection, wanted)
    log.info("%r created the %s token %s", caller.name, token.role, token.id)
    return respond(token, 201)


@router.delete("/tokens/{id:path}", **documents(Token))
def revoke_token(caller: Admin, services: TheServices, id: IdOrName) -> Response:
    """Revoke a token by its id or name. Other servers of the database follow within a second."""
    with services.store.write() as connection:
        token = tokens.revoke_token(connection, id)
    services.authenticator.forget_tokens()
    with services.store.read() as connection:
        services.revocations.copy_from(connection)
    log.info("%r revoked the token %s", caller.name, token.id)
    return respond(token)


@router.post("/signin-links", **documents(SignInLink, status=201))
async def create_link(
    who: Annotated[Identity, allow_without_session("viewer", "user")],  # a session must not prolong itself
    services: TheServices,
) -> Response:
    """Make a link that signs a browser in as the caller, once and within ten minutes."""
    return respond(await services.database.write(tokens.create_link, who), 201)


@router.get("/sessions", **documents(Sessions))
def list_sessions(_: Admin, services: TheServices, limit: Limit = 100, offset: Offset = 0) -> Response:
    """Browser sessions, newest first."""
    with services.store.read() as connection:
        return respond(sessions.read_sessions(connection, limit, offset))


@router.delete("/sessions", **documents(Sessions))
def end_all_sessions(caller: Admin, services: TheServices) -> Response:
    """Sign everybody out."""
    return respond(_end_sessions(caller.name, services, None))


@router.delete("/sessions/{id:path}", **documents(Sessions))
def end_sessions(caller: Admin, services: TheServices, id: IdOrName) -> Response:
    """End the session that has this id, or all that have this name."""
    ended = _end_sessions(caller.name, services, id)
    if not ended.rows:
        raise NotFound(f"no session has the id or name {id!r}", "`warpwatch sessions list` shows them")
    return respond(ended)


def _end_sessions(by: str, services: Services, id_or_name: str | None) -> Sessions:
    with services.store.write() as connection:
        ended = sessions.end_named(connection, id_or_name)
    services.revocations.add(ended)
    log.info("%r ended %d sessions", by, len(ended))
    return Sessions(len(ended), list(ended.values()))


@router.post("/enrolments", **documents(Token, Enrolment, 201))
def enrol(
    caller: Joiner, services: TheServices, wanted: Annotated[Enrolment, json_body(Enrolment)]
) -> Response:
    """Register a token that speaks for one host."""
    with services.store.write() as connection:
        token = tokens.enrol(connection, wanted)
    log.info("%r enrolled the host %r", caller.name, wanted.host)
    return respond(token, 201)


@router.get("/rules", **documents(Rules))
def read_rules(caller: Viewer, services: TheServices) -> Response:
    """Renames, teams and their leads, prices and exemptions. A user of a private server gets their own part."""
    with services.store.read() as connection:
        return respond(rules_for(caller, labels.read_rules(connection)))


@router.put("/rules", **documents(Rules, Rules))
def write_rules(
    _: Admin, services: TheServices, rules: Annotated[Rules, json_body(Rules, MAX_RULES_BYTES)]
) -> Response:
    """Replace the rules. They apply to all history, and removing one undoes it."""
    labels.set_rules(services.store, rules)
    return respond(rules)
