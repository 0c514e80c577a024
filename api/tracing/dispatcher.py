"""Holds daemons' long polls. One look at the database serves them all, whichever server queued the trace."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from ..store.traces.captures import hosts_with_orders
from ..store.traces.targets import REFRESH_S, note_polling
from ..transactions import Transactions

LOOK_EVERY_S = 0.25

log = logging.getLogger(__name__)


class Dispatcher:
    """Lives on the server's event loop. A waiting poll is one future."""

    def __init__(self, database: Transactions, is_stopping: Callable[[], bool]) -> None:
        self._database, self._is_stopping = database, is_stopping
        self._polls: dict[str, set[asyncio.Future[bool]]] = {}
        self._heard: set[str] = set()
        self._queued = asyncio.Event()

    async def wait(self, host: str, seconds: float, hung_up: asyncio.Future) -> bool:
        """Whether orders wait for this host."""
        poll = asyncio.get_running_loop().create_future()
        self._polls.setdefault(host, set()).add(poll)
        self._heard.add(host)
        try:
            await asyncio.wait((poll, hung_up), timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return poll.done() and poll.result()
        finally:
            if hung_up.done():
                self._heard.discard(host)
            self._polls[host].discard(poll)
            if not self._polls[host]:
                del self._polls[host]

    def look_now(self) -> None:
        self._queued.set()

    def release(self, host: str, has_orders: bool = False) -> None:
        for poll in self._polls.get(host, ()):
            if not poll.done():
                poll.set_result(has_orders)

    def forget(self, host: str) -> None:
        self._heard.discard(host)
        self.release(host)

    async def run(self) -> None:
        refresh_at = time.monotonic() + REFRESH_S
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_EVERY_S):
                    await self._queued.wait()
            self._queued.clear()
            try:
                if self._is_stopping():
                    for host in self._polls:
                        self.release(host)
                elif self._polls:
                    for host in await self._database.read(hosts_with_orders):
                        self.release(host, has_orders=True)
                if self._heard and time.monotonic() > refresh_at:
                    refresh_at = time.monotonic() + REFRESH_S
                    heard, self._heard = self._heard, set()
                    await self._database.write(note_polling, heard)
            except Exception:
                log.debug("the database did not answer", exc_info=True)
                await asyncio.sleep(1)
