"""Finds out who is calling, limits how often they may, and says what each role may do."""

import asyncio
import hmac
import pwd
import time

from ..core.errors import Forbidden, RateLimited, Unauthorized
from ..core.process import munge
from ..core.process.rate import RateLimit
from ..core.settings import Settings
from ..core.text import either
from ..core.times import to_datetime
from ..core.wire.access import Caller, Role
from .revocations import Revocations
from .store.access.sessions import find_link, find_session, use_link
from .store.access.tokens import Identity, digest_of, find_identity, revocations
from .store.db.async_store import AsyncStore

REQUESTS_PER_S = 200
BURST = 2_000
REVOCATION_CHECK_S = 1.0
ADMIN = Caller("admin", "admin")


class Authenticator:
    """Turns each kind of proof into an identity. Known tokens are remembered until any is revoked."""

    def __init__(self, database: AsyncStore, admin_token: str, revoked: Revocations) -> None:
        self._database, self._revoked = database, revoked
        self._admin = Identity(ADMIN, digest_of(admin_token))
        self._known: dict[str, Identity] = {}
        self._revocations = 0
        self._checked = 0.0
        self._limit = RateLimit(REQUESTS_PER_S, BURST)

    async def check_token(self, token: str, address: str) -> Identity:
        """Return whom a bearer token stands for. A stranger's requests count against its address."""
        who = await self._holder_of(digest_of(token)) if token else None
        self._spend(who or address)
        if who is None:
            cause = "this server does not accept the token" if token else "the request has no bearer token"
            raise Unauthorized(cause, "use its admin.token, or one from `warpwatch token create`")
        if who.expires and who.expires <= time.time():
            raise Unauthorized(
                f"the token expired at {to_datetime(who.expires):%Y-%m-%d %H:%M} UTC",
                "ask an admin for a new one",
            )
        return who

    async def check_munge(self, credential: str, address: str, settings: Settings) -> Identity:
        """Use up a MUNGE credential, and return the user for whom it vouches."""
        try:
            if not settings.munge:
                raise Unauthorized(
                    "this server does not accept MUNGE", "use a token, or ask its admin to set `munge`"
                )
            who = Identity(await asyncio.to_thread(_vouched_for, credential, settings))
        except Unauthorized:
            self._spend(address)
            raise
        self._spend(who)
        return who

    async def check_session(self, secret: str, address: str) -> Identity:
        """Return whom a browser's session stands for."""
        who = await self._confirmed(await self._database.read(find_session, secret))
        self._spend(who or address)
        if who is None:
            raise Unauthorized("the session has ended", "sign in again")
        return who

    async def check_link(self, code: str, address: str, database: AsyncStore) -> Identity:
        """Use up a sign-in link, and return whom it stands for. Writes go through `database`, as they may wait."""
        self._spend(address)
        who = await self._confirmed(await self._database.read(find_link, code))
        if who is None or not await database.write(use_link, code):
            raise Unauthorized(
                "this link has been used or has expired", "`warpwatch signin` prints a new one"
            )
        return who

    async def _confirmed(self, who: Identity | None) -> Identity | None:
        """Return the identity, unless its token is no longer accepted.

        What came from a token counts only while this server accepts that token.
        """
        return await self._holder_of(who.token_digest) if who and who.token_digest else who

    async def _holder_of(self, digest: str) -> Identity | None:
        if hmac.compare_digest(digest, self._admin.token_digest):
            return self._admin
        if time.monotonic() - self._checked > REVOCATION_CHECK_S:
            self._checked = time.monotonic()
            latest = await self._database.read(revocations)
            if latest != self._revocations:
                self._revocations = latest
                self.forget_tokens()
                await self._database.read(self._revoked.copy_from)
        known = self._known  # a look-up that a revocation overtakes then fills the discarded cache
        if digest not in known and (who := await self._database.read(find_identity, digest)):
            known[digest] = who
        return known.get(digest)

    def count_stranger(self, address: str) -> None:
        """Count a request that has proved nothing yet against its address's rate."""
        self._spend(address)

    def forget_tokens(self) -> None:
        """Drop the remembered tokens, so that a revocation holds at once."""
        self._known = {}

    def _spend(self, key: Identity | str) -> None:
        if not self._limit.spend(key):
            raise RateLimited(f"more than {REQUESTS_PER_S} requests a second", "slow down and try again")


def _vouched_for(credential: str, settings: Settings) -> Caller:
    uid = munge.decode(credential, settings.munge_socket)
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        raise Unauthorized(
            f"the server's machine knows no user with the id {uid}", "it needs the cluster's list of users"
        ) from None
    return Caller(name, "user", name)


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
