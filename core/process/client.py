"""The HTTP client that commands and the daemon share."""

import copy
import ipaddress
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec
import urllib3
from urllib3.util import Url, parse_url

from ..errors import HTTP_STATUS, BadInput, Unavailable, WarpwatchError
from ..settings import Settings

API = "/api/v1"
CONNECT_TIMEOUT_S = 5.0

T = TypeVar("T")
Params = Mapping[str, object]
_ERRORS = {status: kind for kind, status in HTTP_STATUS.items()}


class _Problem(msgspec.Struct):
    """A server's refusal. One of release 0.1.0 sends only `detail`, which joins the other two."""

    detail: Any
    reason: str | None = None
    remedy: str | None = None


def is_loopback(host: str) -> bool:
    """Say whether a host name or address means this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: str) -> Url | None:
    """Return the proxy that `https_proxy` or `http_proxy` names for a URL, unless `no_proxy` exempts it."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if is_loopback(host) or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass  # late, since it is slow to load

    proxies = getproxies()
    named = proxies.get(parts.scheme)
    if not named or proxy_bypass(parts.netloc):
        return None
    for exempt in proxies.get("no", "").split(","):  # ranges too, as curl and Go take them
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(exempt.strip(), strict=False):
                return None
    with suppress(ValueError):
        proxy = parse_url(named if "://" in named else f"http://{named}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    # Without its value, which may hold a password.
    raise BadInput(
        f"{parts.scheme}_proxy does not name an HTTP proxy",
        f"set it like http://HOST:3128, or add {host} to no_proxy",
    )


def connection_pool(proxy: Url | None, **options: Any) -> urllib3.PoolManager:
    """Make a pool of connections, which go through the proxy if there is one."""
    if proxy is None:
        return urllib3.PoolManager(**options)
    login = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth, "latin-1") if proxy.auth else None)
    return urllib3.ProxyManager(f"{proxy.scheme}://{proxy.netloc}", proxy_headers=login, **options)


def path_segment(name: str) -> str:
    """Quote a name or id so that it stays one segment of a URL's path, whatever it holds."""
    if not name:
        raise BadInput("the name or id is empty", "give one")
    # Dots too, or ".." would lead to the parent path.
    return quote(name, safe="", errors="replace").replace(".", "%2E")


def _munge_headers(settings: Settings) -> Callable[[], str]:
    from . import munge  # late, since most commands need no ctypes

    return lambda: f"{munge.SCHEME} {munge.encode(settings.munge_socket)}"


class Client:
    """Calls a server's API, and raises a refusal as the error that the server named. Threads may share one."""

    def __init__(
        self,
        url: str,
        token: str,
        *,
        ca_file: Path | None = None,
        fingerprint: str = "",
        proxy: Url | None = None,
        vouch: Callable[[], str] | None = None,
    ) -> None:
        """`vouch` makes each request's Authorization header, in place of the token."""
        self.url = url.rstrip("/")
        self.token = token
        self._vouch = vouch
        trust: dict[str, Any] = (
            {"assert_fingerprint": fingerprint, "cert_reqs": "CERT_NONE"}
            if fingerprint
            else {"ca_certs": ca_file}
        )
        self._pool = connection_pool(proxy, maxsize=4, retries=False, **trust)
        self._proxy = proxy

    @classmethod
    def for_server(cls, settings: Settings, token: str, *, by_munge: bool = False) -> "Client":
        """Make a client of the server that the settings name, once its URL and the token are checked.

        With `by_munge` and no token, MUNGE vouches for this process's user.
        """
        try:
            parts = urlsplit(settings.server)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise BadInput(
                f"{settings.server!r} is not a server's URL", "set WARPWATCH_SERVER like https://HOST:8642"
            )
        parts = urlsplit(settings.server)
        if parts.scheme == "http" and not is_loopback(parts.hostname or "") and not settings.allow_plain_http:
            raise BadInput(
                f"plain HTTP would expose the token on its way to {parts.hostname}",
                "use https, or set WARPWATCH_ALLOW_PLAIN_HTTP=true if a private network protects it",
            )
        vouch = _munge_headers(settings) if by_munge and not token else None
        if not (vouch or (token.isascii() and token.isprintable() and token)):
            raise BadInput(
                f"{settings.server} needs a token", "set WARPWATCH_TOKEN to one from `warpwatch token create`"
            )
        return cls(
            settings.server, token, ca_file=settings.ca_file, proxy=proxy_for(settings.server), vouch=vouch
        )

    def with_token(self, token: str) -> "Client":
        """Return a client that shares this one's connections but sends another token."""
        other = copy.copy(self)
        other.token, other._vouch = token, None
        return other

    def ping(self) -> None:
        """Raise `Unavailable` unless the server answers."""
        self.request("GET", "/healthz", prefix="", timeout=10)

    def get(self, path: str, reply: type[T], params: Params | None = None, timeout: float = 120) -> T:
        """GET a path, and decode the answer as `reply`."""
        return self.call("GET", path, reply, params=params, timeout=timeout)

    def post(self, path: str, reply: type[T], body: object, timeout: float = 120) -> T:
        """POST a body as JSON, and decode the answer as `reply`."""
        return self.call("POST", path, reply, body=body, timeout=timeout)

    def call(
        self,
        method: str,
        path: str,
        reply: type[T],
        *,
        params: Params | None = None,
        body: object = None,
        timeout: float = 120,
    ) -> T:
        """Send JSON and read JSON. A body of bytes is JSON already."""
        content = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        response = self.request(method, path, params=params, content=content, timeout=timeout)
        try:
            return msgspec.json.decode(response.data, type=reply)
        except ValueError as error:
            raise Unavailable(
                f"{self.url} did not answer as warpwatch does ({error})", "check the URL"
            ) from error

    def request(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        content: bytes | IO[bytes] | Iterable[bytes] | None = None,
        content_type: str = "application/json",
        stream: bool = False,
        prefix: str = API,
        timeout: float = 120,
    ) -> urllib3.BaseHTTPResponse:
        """Send a request to a path under /api/v1, and return the response if it succeeded.

        Parameters that are `None` are left out.
        """
        given = {name: value for name, value in (params or {}).items() if value is not None}
        query = urlencode(given, doseq=True, errors="replace")
        proof = self._vouch() if self._vouch else f"Bearer {self.token}"
        try:
            response = self._pool.urlopen(
                method,
                f"{self.url}{prefix}{path}{'?' if query else ''}{query}",
                body=content,
                headers={"Authorization": proof, "Content-Type": content_type},
                timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT_S, read=timeout),
                preload_content=not stream,
                redirect=False,
            )
        except urllib3.exceptions.ProxyError as error:
            cause = error.original_error
            reason = getattr(cause.__cause__, "strerror", None) or cause
            raise Unavailable(
                f"the proxy {self._proxy and self._proxy.netloc} did not connect to {self.url} ({reason})",
                "check https_proxy and http_proxy, or add the server to no_proxy",
            ) from error
        except urllib3.exceptions.SSLError as error:
            remedy = "check the URL's scheme and host, or name the certificate's issuer in WARPWATCH_CA_FILE"
            raise Unavailable(f"TLS with {self.url} failed ({error})", remedy) from error
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error.__cause__, "strerror", None) or type(error).__name__
            raise Unavailable(
                f"no answer from {self.url} ({reason})", "check that the server is running"
            ) from error
        if response.status >= 300:
            raise self._refusal(response)
        return response

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> WarpwatchError:
        try:
            problem = msgspec.json.decode(response.data, type=_Problem)
        except ValueError:
            # Not our server's word, so nothing may be dropped on the strength of it.
            return Unavailable(
                f"{self.url} answered {response.status} {response.reason}", "check the URL and any proxy"
            )
        kind = _ERRORS.get(response.status, Unavailable)
        return kind(problem.reason, problem.remedy or "") if problem.reason else kind(str(problem.detail))
