"""Who is calling, whether their role allows it, and how often they may."""

import asyncio
import hmac
import time
from typing import Annotated, Any

from fastapi import Depends, Request

from ..core.access import Caller, Role
from ..core.errors import Forbidden, RateLimited, Unauthorized
from .store.database import Store
from .store.tokens import digest_of, find_caller, revocations

REQUESTS_PER_S = 200
BURST = 2_000
REVOCATION_CHECK_S = 1.0
_MOST_BUCKETS = 200_000
ADMIN = Caller("admin", "admin")


class RateLimit:
    """A token bucket for each key."""

    def __init__(self, per_s: float, burst: float) -> None:
        self._per_s, self._burst = per_s, burst
        self._buckets: dict[str, tuple[float, float]] = {}

    def spend(self, key: str) -> None:
        now = time.monotonic()
        left, then = self._buckets.get(key, (self._burst, now))
        left = min(self._burst, left + (now - then) * self._per_s)
        if left < 1:
            raise RateLimited(f"more than {self._per_s:g} requests a second: slow down and try again")
        if len(self._buckets) >= _MOST_BUCKETS:
            self._buckets.clear()
        self._buckets[key] = (left - 1, now)


class Gate:
    """Checks tokens. Known ones are remembered until any token is revoked."""

    def __init__(self, store: Store, admin_token: str) -> None:
        self._store = store
        self._admin_digest = digest_of(admin_token)
        self._known: dict[str, Caller] = {}
        self._revocations = 0
        self._checked = 0.0
        self._limit = RateLimit(REQUESTS_PER_S, BURST)

    async def admit(self, token: str, address: str) -> Caller:
        digest = digest_of(token)
        caller = await self.caller_of(digest) if token else None
        self._limit.spend(digest if caller else address)
        if caller is None:
            cause = "this server does not accept the token" if token else "the request has no bearer token"
            raise Unauthorized(f"{cause}: use its admin.token, or one from `warpwatch token create`")
        return caller

    async def caller_of(self, digest: str) -> Caller | None:
        if hmac.compare_digest(digest, self._admin_digest):
            return ADMIN
        if time.monotonic() - self._checked > REVOCATION_CHECK_S:
            self._checked = time.monotonic()
            latest = await asyncio.to_thread(self._read, revocations)
            if latest != self._revocations:
                self._revocations = latest
                self.forget()
        known = self._known  # a look-up that a revocation overtakes then fills the discarded cache
        if digest not in known and (caller := await asyncio.to_thread(self._read, find_caller, digest)):
            known[digest] = caller
        return known.get(digest)

    def forget(self) -> None:
        self._known = {}

    def _read(self, query: Any, *arguments: object) -> Any:
        with self._store.read() as connection:
            return query(connection, *arguments)


def allow(*roles: Role) -> Any:
    """A dependency that gives the caller. An admin may do everything."""

    async def check(request: Request) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        gate: Gate = request.app.state.gate
        caller = await gate.admit(token.strip() if scheme.lower() == "bearer" else "", _address(request))
        if caller.role != "admin" and caller.role not in roles:
            raise Forbidden(
                f"a {caller.role} token may not do this: it needs the role {' or '.join([*roles, 'admin'])}"
            )
        return caller

    return Depends(check)


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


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
