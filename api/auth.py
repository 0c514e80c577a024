"""Who is calling, whether their role allows it, and how often they may."""

import hmac
import secrets
import time
from typing import Annotated, Any

from fastapi import Depends, Request

from ..core.errors import Forbidden, RateLimited, Unauthorized
from ..core.process.rate import RateLimit
from ..core.text import either
from ..core.wire.access import Caller, Role
from .store.access.sessions import token_digest_of
from .store.access.tokens import digest_of, find_caller, revocations
from .store.db.database import Store
from .transactions import Transactions

REQUESTS_PER_S = 200
BURST = 2_000
REVOCATION_CHECK_S = 1.0
ADMIN = Caller("admin", "admin")
CSRF_HEADER = "X-CSRF-Token"
# Opens an admin's session while this process runs, so that no link has to hold the admin token.
LINK_CODE = secrets.token_urlsafe(24)


class Gate:
    """Checks tokens and sessions. Known tokens are remembered until any is revoked."""

    def __init__(self, store: Store, admin_token: str) -> None:
        self._database = Transactions(store)
        self.admin_digest = digest_of(admin_token)
        self._known: dict[str, Caller] = {}
        self._revocations = 0
        self._checked = 0.0
        self._limit = RateLimit(REQUESTS_PER_S, BURST)

    async def admit(self, token: str, address: str) -> Caller:
        digest = digest_of(token)
        caller = await self.caller_of(digest) if token else None
        self._spend(digest if caller else address)
        if caller is None:
            cause = "this server does not accept the token" if token else "the request has no bearer token"
            raise Unauthorized(f"{cause}: use its admin.token, or one from `warpwatch token create`")
        return caller

    async def admit_session(self, secret: str, address: str) -> Caller:
        digest = await self._database.read(token_digest_of, secret)
        caller = await self.caller_of(digest) if digest else None
        self._spend(digest if digest and caller else address)
        if caller is None:
            raise Unauthorized("the session has ended: sign in again")
        return caller

    def admit_link(self, code: str, address: str) -> None:
        self._spend(address)
        if not hmac.compare_digest(code.encode(), LINK_CODE.encode()):
            raise Unauthorized(
                "this link is not the running server's: use the one it printed last, or a token"
            )

    async def caller_of(self, digest: str) -> Caller | None:
        if hmac.compare_digest(digest, self.admin_digest):
            return ADMIN
        if time.monotonic() - self._checked > REVOCATION_CHECK_S:
            self._checked = time.monotonic()
            latest = await self._database.read(revocations)
            if latest != self._revocations:
                self._revocations = latest
                self.forget()
        known = self._known  # a look-up that a revocation overtakes then fills the discarded cache
        if digest not in known and (caller := await self._database.read(find_caller, digest)):
            known[digest] = caller
        return known.get(digest)

    def forget(self) -> None:
        self._known = {}

    def _spend(self, key: str) -> None:
        if not self._limit.spend(key):
            raise RateLimited(f"more than {REQUESTS_PER_S} requests a second: slow down and try again")


def allow(*roles: Role) -> Any:
    """A dependency that gives the caller. An admin may do everything, but in a session only what people do."""
    for_people = bool({"viewer", "user"} & set(roles))

    async def check(request: Request) -> Caller:
        gate: Gate = request.app.state.gate
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if for_people and not token and (secret := session_secret(request)):
            caller = await gate.admit_session(secret, address_of(request))
            if request.method not in ("GET", "HEAD"):
                check_csrf(request, request.headers.get(CSRF_HEADER, ""))
        else:
            caller = await gate.admit(token, address_of(request))
        check_role(caller, *roles)
        return caller

    return Depends(check)


def check_role(caller: Caller, *roles: Role) -> None:
    if caller.role != "admin" and caller.role not in roles:
        raise Forbidden(
            f"a {caller.role} token may not do this: it needs the role {either([*roles, 'admin'])}"
        )


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, so two servers on one host need different names."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"warpwatch_{port}" if port.isascii() and port.isdigit() else "warpwatch"


def session_secret(request: Request) -> str:
    return request.cookies.get(cookie_name(request), "")


def csrf_token(request: Request) -> str:
    """Only a page of this session can know it."""
    return hmac.new(session_secret(request).encode(), b"csrf", "sha256").hexdigest()


def check_csrf(request: Request, given: str) -> None:
    if not hmac.compare_digest(given.encode(), csrf_token(request).encode()):
        raise Forbidden("the request did not come from a page of this session: reload the page and try again")


def check_host(caller: Caller, host: str) -> None:
    """A host's token speaks for that host alone."""
    if caller.role != "admin" and (caller.role, caller.subject) != ("host", host):
        raise Forbidden(
            f"this token is for the host {caller.subject!r}, not {host!r}: give each host its own"
        )


Anyone = Annotated[Caller, allow("viewer", "user", "host", "join")]
Viewer = Annotated[Caller, allow("viewer", "user")]
User = Annotated[Caller, allow("user")]
HostDaemon = Annotated[Caller, allow("host")]
Joiner = Annotated[Caller, allow("join")]
Admin = Annotated[Caller, allow()]
