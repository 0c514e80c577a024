"""Finds out who is calling, limits how often they may, and says what each role may do."""

import hmac
import secrets
import time

from ..core.errors import Forbidden, RateLimited, Unauthorized
from ..core.process.rate import RateLimit
from ..core.text import either
from ..core.wire.access import Caller, Role
from .store.access.sessions import token_digest_of
from .store.access.tokens import digest_of, find_caller, revocations
from .store.db.async_store import AsyncStore

REQUESTS_PER_S = 200
BURST = 2_000
REVOCATION_CHECK_S = 1.0
ADMIN = Caller("admin", "admin")
# Opens an admin's session while this process runs, so that no link has to hold the admin token.
LINK_CODE = secrets.token_urlsafe(24)


class Authenticator:
    """Checks tokens and sessions. Known tokens are remembered until any is revoked."""

    def __init__(self, database: AsyncStore, admin_token: str) -> None:
        self._database = database
        self.admin_digest = digest_of(admin_token)
        self._known: dict[str, Caller] = {}
        self._revocations = 0
        self._checked = 0.0
        self._limit = RateLimit(REQUESTS_PER_S, BURST)

    async def check_token(self, token: str, address: str) -> Caller:
        """Return the caller that a bearer token stands for. A stranger's requests count against its address."""
        digest = digest_of(token)
        caller = await self._caller_of(digest) if token else None
        self._spend(digest if caller else address)
        if caller is None:
            cause = "this server does not accept the token" if token else "the request has no bearer token"
            raise Unauthorized(cause, "use its admin.token, or one from `warpwatch token create`")
        return caller

    async def check_session(self, secret: str, address: str) -> Caller:
        """Return the caller that a browser's session stands for."""
        digest = await self._database.read(token_digest_of, secret)
        caller = await self._caller_of(digest) if digest else None
        self._spend(digest if digest and caller else address)
        if caller is None:
            raise Unauthorized("the session has ended", "sign in again")
        return caller

    def check_link(self, code: str, address: str) -> None:
        """Refuse a sign-in link that this process did not print."""
        self._spend(address)
        if not hmac.compare_digest(code.encode(), LINK_CODE.encode()):
            raise Unauthorized(
                "this link is not the running server's", "use the one it printed last, or a token"
            )

    async def _caller_of(self, digest: str) -> Caller | None:
        if hmac.compare_digest(digest, self.admin_digest):
            return ADMIN
        if time.monotonic() - self._checked > REVOCATION_CHECK_S:
            self._checked = time.monotonic()
            latest = await self._database.read(revocations)
            if latest != self._revocations:
                self._revocations = latest
                self.forget_tokens()
        known = self._known  # a look-up that a revocation overtakes then fills the discarded cache
        if digest not in known and (caller := await self._database.read(find_caller, digest)):
            known[digest] = caller
        return known.get(digest)

    def forget_tokens(self) -> None:
        """Drop the remembered tokens, so that a revocation holds at once."""
        self._known = {}

    def _spend(self, key: str) -> None:
        if not self._limit.spend(key):
            raise RateLimited(f"more than {REQUESTS_PER_S} requests a second", "slow down and try again")


def check_role(caller: Caller, *roles: Role) -> None:
    """Refuse a caller that is neither an admin nor in one of the roles."""
    if caller.role != "admin" and caller.role not in roles:
        raise Forbidden(
            f"a {caller.role} token may not do this", f"it needs the role {either([*roles, 'admin'])}"
        )


def check_host(caller: Caller, host: str) -> None:
    """Refuse a caller that may not speak for this host."""
    if caller.role != "admin" and (caller.role, caller.subject) != ("host", host):
        raise Forbidden(
            f"this token is for the host {caller.subject!r}, not {host!r}", "give each host its own"
        )


def may_read_traces_of(caller: Caller, user: str) -> bool:
    """Tell whether the caller may read, or ask for, traces of this user's jobs."""
    return caller.role == "admin" or (caller.role, caller.subject) == ("user", user)
