"""Asks the server which time it already has, so that a load can skip it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..core.errors import RateLimited
from ..core.intervals import Interval, merged
from ..core.process.client import Client
from ..core.wire.batch import Span

_MOST_WAITS = 30

T = TypeVar("T")


class StoredTime:
    """What the server had when a host was first asked about."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._spans: dict[str, list[Span]] = {}

    def of(self, host: str, gpu: str) -> list[Interval]:
        """List the time that is stored for a host's GPU, merged, in Unix microseconds."""
        if host not in self._spans:
            self._spans[host] = patiently(lambda: self._client.get("/spans", list[Span], {"host": host}))
        return merged((s.start_ms * 1000, s.end_ms * 1000) for s in self._spans[host] if s.gpu in (gpu, ""))


def patiently(request: Callable[[], T]) -> T:
    """Repeat a request that is refused as too frequent, since a load of thousands of hosts can outrun the limit."""
    for _ in range(_MOST_WAITS):
        with suppress(RateLimited):
            return request()
        time.sleep(1)
    return request()
