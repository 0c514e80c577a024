"""Gives routes their caller, from a token, a MUNGE credential or a session's cookie, if its role is allowed."""

import hmac
import inspect
from collections.abc import AsyncIterator, Callable
from functools import cache
from typing import Annotated, Any

from fastapi import Depends, Request
from starlette.requests import ClientDisconnect

from ..core.errors import Forbidden
from ..core.process import munge
from ..core.wire.access import Caller, Role
from .access import check_role
from .privacy import sight_of, with_privacy
from .services import Services, TheServices
from .store.access.sight import seeing
from .store.access.tokens import Identity

CSRF_HEADER = "X-CSRF-Token"
ADMITTED: dict[Callable[..., Any], tuple[Role, ...]] = {}  # whom each dependency lets in, besides an admin


def allow(*roles: Role) -> Any:
    """Make a dependency that gives the caller, if it has one of the roles.

    An admin may do everything, but in a session only what people do. A request that reads the store
    gets its caller once it is that caller's turn, unless the route is for hosts. On a private server, a user's
    request then reads only that user's rows.
    """
    for_people = bool({"viewer", "user"} & set(roles))
    for_hosts = bool({"host", "join"} & set(roles))

    async def check(request: Request, services: TheServices) -> AsyncIterator[Caller]:
        if for_people and not any(_proofs(request)) and (secret := session_secret(request)):
            caller = (await services.authenticator.check_session(secret, address_of(request))).caller
            if request.method not in ("GET", "HEAD"):
                check_csrf(request, request.headers.get(CSRF_HEADER, ""))
        else:
            caller = (await identity_by_header(request, services)).caller
        check_role(caller, *roles)
        caller = await with_privacy(caller, services, request.scope["route"].path)
        with seeing(sight_of(caller)):
            if (
                for_hosts
                or request.method not in ("GET", "HEAD")
                or not _reads_store(request.scope["endpoint"])
            ):
                yield caller
                return
            async with services.turns.take(caller):
                if await request.is_disconnected():
                    raise ClientDisconnect
                yield caller

    ADMITTED[check] = roles
    return Depends(check, scope="function")  # a slow download must not keep its turn


def allow_without_session(*roles: Role) -> Any:
    """Make a dependency that gives the identity in the Authorization header, if it has one of the roles."""

    async def check(request: Request, services: TheServices) -> Identity:
        who = await identity_by_header(request, services)
        check_role(who.caller, *roles)
        return who

    ADMITTED[check] = roles
    return Depends(check)


async def identity_by_header(request: Request, services: Services) -> Identity:
    """Return who the Authorization header proves the caller to be."""
    token, credential = _proofs(request)
    if credential:
        return await services.authenticator.check_munge(credential, address_of(request), services.settings)
    return await services.authenticator.check_token(token, address_of(request))


def _proofs(request: Request) -> tuple[str, str]:
    """Return the bearer token and the MUNGE credential, of which at most one is not empty."""
    scheme, _, proof = request.headers.get("authorization", "").partition(" ")
    given = {scheme.lower(): proof.strip()}
    return given.get("bearer", ""), given.get(munge.SCHEME.lower(), "")


@cache
def _reads_store(endpoint: Callable[..., Any]) -> bool:
    """Whether a route runs on a thread and has the store. Static files and long polls do not."""
    taken = [parameter.annotation for parameter in inspect.signature(endpoint).parameters.values()]
    return TheServices in taken and not inspect.iscoroutinefunction(endpoint)


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def cookie_name(request: Request) -> str:
    """Name the session's cookie after the port, since browsers share cookies between a host's ports."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"warpwatch_{port}" if port.isascii() and port.isdigit() else "warpwatch"


def session_secret(request: Request) -> str:
    return request.cookies.get(cookie_name(request), "")


def csrf_token(request: Request) -> str:
    """Return a value that only a page of this session can know."""
    return hmac.new(session_secret(request).encode(), b"csrf", "sha256").hexdigest()


def check_csrf(request: Request, given: str) -> None:
    """Refuse a request that does not carry its session's CSRF token."""
    if not hmac.compare_digest(given.encode(), csrf_token(request).encode()):
        raise Forbidden(
            "the request did not come from a page of this session", "reload the page and try again"
        )


Anyone = Annotated[Caller, allow("viewer", "user", "host", "join")]
Viewer = Annotated[Caller, allow("viewer", "user")]
User = Annotated[Caller, allow("user")]
HostDaemon = Annotated[Caller, allow("host")]
Joiner = Annotated[Caller, allow("join")]
Admin = Annotated[Caller, allow()]
