"""Asks Prometheus, or a server with its API, one question at a time."""

import re
import struct
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import unquote, urlencode

import msgspec
import numpy as np
import urllib3
from msgspec import Raw, Struct
from urllib3.util import Url, parse_url

from ...core.errors import BadInput, TooLarge, Unauthorized, Unavailable
from ...core.process.client import CONNECT_TIMEOUT_S, connection_pool, is_loopback, proxy_for
from ...core.settings import Settings

MOST_ANSWER_BYTES = 32 << 20
TIMEOUT_S = 150  # longer than Prometheus' own limit, whose refusal says more
WAITS_S = (1, 2, 4, 8, 15, 30)  # while the server is busy or away
_BUSY = (429, 500, 502, 503)
_ASK_FOR_LESS = (400, 413, 422, 504)
_SIGNS_OF_SIZE = ("timeout", "timed out", "deadline", "exceed", "too many samples", "exhausted")
# Thanos and VictoriaMetrics would otherwise answer without a store that is down. Others ignore these.
_WHOLE_ANSWERS = {"partial_response": "false", "deny_partial_response": "1"}

T = TypeVar("T")
Labels = dict[str, str]


class Series(NamedTuple):
    labels: Labels
    times: np.ndarray  # Unix seconds
    values: np.ndarray  # -1 where not finite; no counter is negative


class _Result(Struct, gc=False):
    metric: Labels
    values: Raw


class _Matrix(Struct):
    result: list[_Result] | None = None


class _Answer(Struct, Generic[T]):
    data: T


class _Refusal(Struct):
    error: str


_NUMBERS = msgspec.json.Decoder(list[float])
_TO_SPACES = bytes.maketrans(b'[]"', b"   ")  # which is much quicker than deleting them
_NOT_FINITE = re.compile(rb"NaN|[-+]?Inf")


class Prometheus:
    """A connection to one server. A query that is refused for its size raises `TooLarge`."""

    def __init__(self, url: str, settings: Settings) -> None:
        parts = _parse_url(url)
        self.url = parts._replace(auth=None, query=None, fragment=None).url.rstrip("/")
        self.url = self.url.removesuffix("/api/v1").removesuffix("/graph").removesuffix("/query")
        local = is_loopback((parts.host or "").strip("[]"))
        self._headers = _credentials(settings, parts.auth)
        if self._headers and parts.scheme == "http" and not local and not settings.allow_plain_http:
            raise BadInput(
                f"plain HTTP would expose the credentials on their way to {parts.host}",
                "use https, or set WARPWATCH_ALLOW_PLAIN_HTTP=true if a private network protects it",
            )
        if tenant := settings.prometheus_tenant:
            self._headers |= {"X-Scope-OrgID": tenant, "THANOS-TENANT": tenant}
        if not all(value.isascii() and value.isprintable() for value in self._headers.values()):
            raise BadInput("prometheus_token or prometheus_tenant is not one line of ASCII", "correct it")
        if not local:
            self._headers["Accept-Encoding"] = "gzip"
        self._pool = connection_pool(proxy_for(self.url), retries=False, ca_certs=settings.prometheus_ca_file)
        self._has_answered = False

    def label_values(self, label: str, selector: str, start: int, end: int) -> list[str]:
        """List a label's values in the series that a selector matches. Some may only have samples near the period."""
        asked = {"match[]": selector, "start": start, "end": end}
        return self._ask(f"label/{label}/values", asked, _Answer[list[str] | None]) or []

    def query_range(self, query: str, first: int, last: int, step: int) -> list[Series]:
        """Evaluate a query at each step from `first` to `last`."""
        asked = {"query": query, "start": first, "end": last, "step": step}
        # VictoriaMetrics moves the times of a query that it may cache. Thanos reads only raw data unless told.
        asked |= {"nocache": 1, "max_source_resolution": "5m"}
        results = self._ask("query_range", asked, _Answer[_Matrix]).result or []
        try:
            return [Series(result.metric, *_columns(result.values)) for result in results]
        except ValueError as error:
            raise self._not_prometheus(str(error)) from None

    def _ask(self, path: str, asked: dict, reply: type[_Answer[T]]) -> T:
        url = f"{self.url}/api/v1/{path}?{urlencode(asked | _WHOLE_ANSWERS)}"
        # A wrong address is reported at once, but a restart in the middle of an import is waited for.
        for wait_s in WAITS_S:
            try:
                return self._decode(self._get(url), reply)
            except _Busy as busy:
                if not (self._has_answered or busy.answered):
                    raise
                time.sleep(max(wait_s, busy.retry_after_s))
        return self._decode(self._get(url), reply)

    def _decode(self, body: bytes, reply: type[_Answer[T]]) -> T:
        try:
            return msgspec.json.decode(body, type=reply).data
        except (ValueError, RecursionError) as error:
            raise self._not_prometheus(str(error)) from None

    def _get(self, url: str) -> bytes:
        timeout = urllib3.Timeout(connect=CONNECT_TIMEOUT_S, read=TIMEOUT_S)
        try:
            with self._pool.urlopen(
                "GET", url, headers=self._headers, timeout=timeout, preload_content=False, redirect=False
            ) as response:
                body = response.read(MOST_ANSWER_BYTES)
        except urllib3.exceptions.SSLError as error:
            remedy = "check the URL, or name the certificate's issuer in WARPWATCH_PROMETHEUS_CA_FILE"
            raise Unavailable(f"TLS with {self.url} failed ({error})", remedy) from error
        except urllib3.exceptions.ReadTimeoutError as error:
            raise TooLarge(f"no answer within {TIMEOUT_S} s") from error
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error.__cause__, "strerror", None) or type(error).__name__
            raise _Busy(f"no answer from {self.url} ({reason})", "check the URL") from error
        if response.status != 200:
            raise self._refusal(response, body)
        if len(body) >= MOST_ANSWER_BYTES:
            raise TooLarge(f"the answer is over {MOST_ANSWER_BYTES >> 20} MiB")
        self._has_answered = True
        return body

    def _refusal(self, response: urllib3.BaseHTTPResponse, body: bytes) -> Exception:
        try:
            said = msgspec.json.decode(body, type=_Refusal).error
        except (ValueError, RecursionError):
            said = "" if b"<" in body[:20] else body[:300].decode(errors="replace").strip()
        answer = f"{response.status} {said[:300] or response.reason}"
        if response.status in (401, 403):
            remedy = "set WARPWATCH_PROMETHEUS_TOKEN, or its _USER and _PASSWORD; Mimir also needs _TENANT"
            return Unauthorized(f"{self.url} answered {answer}", remedy)
        for_size = response.status != 429 and any(sign in said.lower() for sign in _SIGNS_OF_SIZE)
        if response.status in _ASK_FOR_LESS or for_size:
            return TooLarge(answer)
        if response.status not in _BUSY:
            return self._not_prometheus(answer)
        busy = _Busy(f"{self.url} answered {answer}", "try again later; what was stored is skipped")
        after = response.headers.get("Retry-After", "")
        busy.answered, busy.retry_after_s = True, min(int(after), 120) if after.isdecimal() else 0
        return busy

    def _not_prometheus(self, detail: str) -> Unavailable:
        return Unavailable(
            f"{self.url} did not answer as Prometheus does ({detail})",
            "give the URL up to /api/v1, such as http://mimir:8080/prometheus",
        )


class _Busy(Unavailable):
    """A failure that may pass."""

    answered = False
    retry_after_s = 0


def _columns(pairs: Raw) -> tuple[np.ndarray, np.ndarray]:
    """Decode a series' times and values.

    Without inner brackets and quotes, the pairs decode as one list of floats. Most of an import's time goes here.
    """
    flat = b"[%b]" % bytes(pairs).translate(_TO_SPACES)
    try:
        numbers = _NUMBERS.decode(flat)
    except msgspec.DecodeError:
        numbers = _NUMBERS.decode(_NOT_FINITE.sub(b"-1", flat))
    if len(numbers) % 2:
        raise ValueError("a sample is not a time and a value")
    table = np.frombuffer(_packer(len(numbers))(*numbers))
    return table[::2], table[1::2]


@lru_cache(maxsize=1024)
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}d").pack


def _parse_url(url: str) -> Url:
    try:
        parts = parse_url(url if "://" in url else f"http://{url}")
    except ValueError:
        parts = None
    if not parts or parts.scheme not in ("http", "https") or not parts.host:
        raise BadInput("that is not a server's URL", "write it like http://prometheus:9090")
    return parts


def _credentials(settings: Settings, in_url: str | None) -> dict[str, str]:
    if in_url or settings.prometheus_user:
        pair = unquote(in_url) if in_url else f"{settings.prometheus_user}:{settings.prometheus_password}"
        return urllib3.make_headers(basic_auth=pair, basic_auth_encoding="utf-8")
    token = settings.prometheus_token.strip()
    return {"Authorization": f"Bearer {token}"} if token else {}
