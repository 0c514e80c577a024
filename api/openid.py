"""Signs people in through an OpenID provider, and decides from its claims who they are and whether they may."""

import asyncio
import hmac
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session
from joserfc.errors import JoseError
from requests import RequestException

from ..core.errors import BadInput, Forbidden, Unauthorized, Unavailable
from ..core.process.client import is_loopback
from ..core.settings import Settings
from ..core.wire.access import Caller

TIMEOUT_S = 10
_UNIX_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.$-]{0,63}")
_SELF_CHOSEN = ("name", "nickname", "given_name", "middle_name", "family_name")
_SEE_DOCS = "see docs/signing-in.md"
_ASK = "ask this server's admin"

T = TypeVar("T")
log = logging.getLogger(__name__)


class Attempt(msgspec.Struct):
    """What a browser keeps while it is at the provider, and which ties the answer to that browser."""

    state: str
    nonce: str
    verifier: str
    wanted: str  # the page to end on


class _Client(OAuth2Mixin, OpenIDMixin, BaseApp):
    client_cls = OAuth2Session


class Provider:
    """The provider that the settings name."""

    def __init__(self, settings: Settings) -> None:
        _check(settings)
        self._settings = settings
        self._threads = ThreadPoolExecutor(4, "openid")
        self.name = urlsplit(settings.oidc_issuer).hostname
        self._client = _Client(
            FrameworkIntegration("warpwatch"),
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret or None,
            server_metadata_url=f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *settings.oidc_scopes.split()])),
                "code_challenge_method": "S256",
                "default_timeout": TIMEOUT_S,
            },
        )

    async def on_thread(self, step: Callable[..., T], *arguments: Any) -> T:
        """Run `begin` or `finish`. They have threads of their own, so a slow provider holds up nothing else."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, step, *arguments)

    @staticmethod
    def read_attempt(kept: str) -> Attempt:
        """Read what a browser brought back. If that is nothing of use, `finish` refuses the result."""
        try:
            return msgspec.json.decode(kept, type=Attempt)
        except (ValueError, RecursionError):
            return Attempt("", "", "", "/")

    def begin(self, callback: str, wanted: str) -> tuple[str, Attempt]:
        """Return the provider's page to send a browser to, and what that browser must bring back."""
        with self._explained():
            made = self._client.create_authorization_url(callback)
        return made["url"], Attempt(made["state"], made["nonce"], made["code_verifier"], wanted)

    def finish(self, callback: str, attempt: Attempt, answer: Mapping[str, str]) -> Caller:
        """Check the provider's answer, which is the callback's query, and return who has signed in."""
        if not (
            attempt.nonce and hmac.compare_digest(attempt.state.encode(), answer.get("state", "").encode())
        ):
            raise Unauthorized("this browser did not begin that sign-in", "sign in again")
        if "code" not in answer:
            raise Unauthorized(
                f"{self.name} did not sign you in ({answer.get('error', '')[:64]})", "try again"
            )
        with self._explained():
            token = self._client.fetch_access_token(
                callback, code=answer["code"], code_verifier=attempt.verifier
            )
            claims = self._client.parse_id_token(token, attempt.nonce)
            if claims is None:
                raise Unauthorized(f"{self.name} sent no ID token", _ASK)
            # Some providers keep the ID token short, and tell the rest when asked.
            if (
                not _needed(self._settings) <= claims.keys()
                and "userinfo_endpoint" in self._client.server_metadata
            ):
                token["userinfo"] = claims  # so that Authlib checks that both are about one person
                return caller_from({**self._client.userinfo(token=token), **claims}, self._settings)
        return caller_from(claims, self._settings)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (AuthlibBaseError, JoseError) as error:
            log.warning("a sign-in through %s failed: %r", self.name, str(error)[:300])
            raise Unauthorized(
                f"the sign-in through {self.name} failed ({str(error.error)[:64]})", f"try again, or {_ASK}"
            ) from error
        except (RequestException, RuntimeError, ValueError) as error:
            log.warning("%s does not answer as an OpenID provider: %r", self.name, str(error)[:300])
            raise Unavailable(
                f"{self.name} does not answer as an OpenID provider", "try again, or see the server's log"
            ) from error


def caller_from(claims: Mapping[str, Any], settings: Settings) -> Caller:
    """Return the caller that checked claims describe, if one of the named groups or the domain admits them."""
    listed = claims.get(settings.oidc_groups_claim)
    groups = [group for group in (listed if isinstance(listed, list) else [listed]) if group]
    is_admin = settings.oidc_admin_group in groups
    if not (is_admin or settings.oidc_group in groups or _in_domain(_verified_address(claims), settings)):
        raise Forbidden("your account is in no group or domain that may sign in here", _ASK)
    name = _unix_name(claims, settings)
    return Caller(name, "admin" if is_admin else "user", name)


def _unix_name(claims: Mapping[str, Any], settings: Settings) -> str:
    claim = settings.oidc_user_claim
    name = _verified_address(claims) if claim == "email" else claims.get(claim)
    # Only our own domain is dropped: ann@elsewhere is not our ann.
    if isinstance(name, str) and _in_domain(name, settings):
        name = name.rpartition("@")[0]
    if not (isinstance(name, str) and _UNIX_NAME.fullmatch(name)):
        raise Forbidden(f"your account's claim {claim!r} holds no Unix name", _ASK)
    return name


def _verified_address(claims: Mapping[str, Any]) -> str:
    return str(claims.get("email", "")) if claims.get("email_verified") in (True, "true") else ""


def _in_domain(address: str, settings: Settings) -> bool:
    domain = settings.oidc_domain.lower().removeprefix("@")
    return bool(domain) and address.isascii() and address.lower().endswith(f"@{domain}")


def _needed(settings: Settings) -> set[str]:
    needed = {settings.oidc_user_claim}
    if settings.oidc_group or settings.oidc_admin_group:
        needed.add(settings.oidc_groups_claim)
    return needed | {"email", "email_verified"} if settings.oidc_domain else needed


def _check(settings: Settings) -> None:
    try:
        issuer = urlsplit(settings.oidc_issuer)
        safe = issuer.hostname and (
            issuer.scheme == "https" or (issuer.scheme == "http" and is_loopback(issuer.hostname))
        )
    except ValueError:
        safe = False
    if not safe:
        raise BadInput("oidc_issuer is not an https URL", "copy the issuer from the provider's settings")
    for name in ("oidc_client_id", "oidc_user_claim"):
        if not getattr(settings, name):
            raise BadInput(f"oidc_issuer needs {name} too", _SEE_DOCS)
    if not (settings.oidc_group or settings.oidc_domain or settings.oidc_admin_group):
        raise BadInput(
            "anybody with an account at the provider could sign in", "set oidc_group or oidc_domain"
        )
    if settings.oidc_user_claim in _SELF_CHOSEN:
        raise BadInput(
            f"people choose their own {settings.oidc_user_claim}, and could take another user's",
            "set oidc_user_claim to a claim that they cannot edit",
        )
    if settings.oidc_user_claim == "email" and not settings.oidc_domain:
        raise BadInput("a mail address is a Unix name only within one domain", "set oidc_domain")
