"""Queues the requests that read the store, so that no caller can take the server from ingest or from others."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager

from ..core.errors import RateLimited, Unavailable
from .store.db.budget import reads_within

AT_ONCE = 3
AT_ONCE_PER_CALLER = 2  # which leaves a turn for somebody else
MOST_PER_CALLER = 100  # running or waiting
# Together less than the two minutes for which a command waits.
WAIT_LIMIT_S = 55.0
READ_LIMIT_S = 60.0
MOST_ROWS = 500_000


class Turns:
    """Callers queue first behind their own requests, and then in one line with everybody's."""

    def __init__(self) -> None:
        self._shared = asyncio.Semaphore(AT_ONCE)
        self._own: dict[Hashable, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(AT_ONCE_PER_CALLER)
        )
        self._requests = Counter[Hashable]()

    @asynccontextmanager
    async def take(self, caller: Hashable) -> AsyncIterator[None]:
        """Wait for a turn, and limit the time and the rows of the block's reads."""
        if self._requests[caller] >= MOST_PER_CALLER:
            raise RateLimited(f"{MOST_PER_CALLER} of your requests are waiting", "send fewer at once")
        self._requests[caller] += 1
        async with AsyncExitStack() as held:
            held.callback(self._leave, caller)
            try:
                async with asyncio.timeout(WAIT_LIMIT_S):
                    await held.enter_async_context(self._own[caller])
                    await held.enter_async_context(self._shared)
            except TimeoutError as error:
                raise Unavailable(
                    f"the server was busy with other reads for {WAIT_LIMIT_S:g} s", "try again later"
                ) from error
            with reads_within(READ_LIMIT_S, MOST_ROWS):
                yield

    def _leave(self, caller: Hashable) -> None:
        self._requests[caller] -= 1
        if not self._requests[caller]:
            del self._requests[caller], self._own[caller]
