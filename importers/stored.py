"""Asks the server which time it already has, so that a load can skip it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..core.errors import Forbidden, RateLimited
from ..core.intervals import Interval
from ..core.process.client import Client
from ..core.wire.claims import Claim, ClaimIndex

SINGLE_QUESTIONS = 64  # after which one about the whole fleet is quicker
_MOST_WAITS = 30

T = TypeVar("T")


class StoredTime:
    """What the server had when a GPU was first asked about. Time before `since_s` may be left out."""

    def __init__(self, client: Client, since_s: float = 0) -> None:
        self._client, self._since_s = client, int(since_s)
        self._answers: dict[tuple[str, str], list[Interval]] = {}
        self._fleet: ClaimIndex | None = None

    def of(self, host: str, gpu: str) -> list[Interval]:
        """List the time that is stored for a host's GPU under any name, merged, in Unix microseconds."""
        if (host, gpu) not in self._answers:
            if len(self._answers) == SINGLE_QUESTIONS:
                with suppress(Forbidden):  # a host's token may ask only about that host
                    self._fleet = self._ask()
            claims = self._fleet or self._ask(host=host, gpu=gpu)
            self._answers[host, gpu] = [(start * 1000, end * 1000) for start, end in claims.on(host, gpu)]
        return self._answers[host, gpu]

    def _ask(self, **about: str) -> ClaimIndex:
        params = {"since": self._since_s, **about}
        return ClaimIndex(patiently(lambda: self._client.get("/claims", list[Claim], params)))


def patiently(request: Callable[[], T]) -> T:
    """Repeat a request that is refused as too frequent, since a load of thousands of hosts can outrun the limit."""
    for _ in range(_MOST_WAITS):
        with suppress(RateLimited):
            return request()
        time.sleep(1)
    return request()
