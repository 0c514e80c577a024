"""Holds daemons' long polls. One look at the database serves them all, whichever server queued the trace."""

import asyncio
import time
from collections.abc import Callable

from ..store.db.async_store import AsyncStore
from ..store.traces.captures import hosts_with_orders
from ..store.traces.targets import REFRESH_S, note_polling

LOOK_EVERY_S = 0.25


class Dispatcher:
    """Keeps one future for each waiting poll. Lives on the server's event loop."""

    def __init__(self, database: AsyncStore, is_stopping: Callable[[], bool]) -> None:
        self._database, self._is_stopping = database, is_stopping
        self._polls: dict[str, set[asyncio.Future[bool]]] = {}
        self._heard: set[str] = set()
        self._refresh_at = time.monotonic() + REFRESH_S

    async def wait(self, host: str, seconds: float, hung_up: asyncio.Future) -> bool:
        """Wait until this host has orders or the time is up, and return whether it has."""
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

    def forget(self, host: str) -> None:
        """End the polls of a host that is leaving, and stop vouching for it."""
        self._heard.discard(host)
        self._release(host)

    async def wake_hosts_with_orders(self) -> None:
        """Answer the polls of the hosts that have captures queued."""
        if self._polls:
            for host in await self._database.read(hosts_with_orders):
                self._release(host, has_orders=True)

    async def tend_polls(self) -> None:
        """Answer the polls that need not wait any longer, and now and then store which hosts are polling."""
        if self._is_stopping():
            for host in self._polls:
                self._release(host)
        else:
            await self.wake_hosts_with_orders()
        if self._heard and time.monotonic() > self._refresh_at:
            self._refresh_at = time.monotonic() + REFRESH_S
            heard, self._heard = self._heard, set()
            await self._database.write(note_polling, heard)

    def _release(self, host: str, has_orders: bool = False) -> None:
        for poll in self._polls.get(host, ()):
            if not poll.done():
                poll.set_result(has_orders)
