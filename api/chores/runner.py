"""Runs chores in the background, and shares the fleet-wide ones among the servers of a database."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from ...core.settings import Settings
from ..services import Services
from ..store.db import leases
from ..store.db.failures import DATABASE_FAILURES, failure_cause

BETWEEN_SLICES_S = 0.1  # SQLite's waiting writers look this often for their turn
STOP_S = 2  # for the slices under way to end

log = logging.getLogger(__name__)


class Chore(NamedTuple):
    """Work that is repeated while a server runs.

    `run` does one slice, and returns True if there is more to do at once. `every_s` gives the rest after
    the last slice, or None if the settings turn the chore off.

    A fleet-wide chore runs on one server at a time, and once in `every_s` among all of them. Another
    server takes over from one that dies or stalls, so a slice must be safe to repeat.
    """

    name: str
    every_s: Callable[[Settings], float | None]
    run: Callable[[Services], Awaitable[bool | None]]
    fleet_wide: bool = True


@asynccontextmanager
async def running_chores(chores: Iterable[Chore], services: Services) -> AsyncIterator[None]:
    """Repeat the chores until the block ends."""
    stop = asyncio.Event()
    tasks = [
        asyncio.create_task(_Runner(chore, every_s, services, stop).repeat(), name=chore.name)
        for chore in chores
        if (every_s := chore.every_s(services.settings))
    ]
    try:
        yield
    finally:
        stop.set()
        if tasks:
            # A slice that is cut off keeps its lease until that lapses, since its thread may still be at work.
            _, unfinished = await asyncio.wait(tasks, timeout=STOP_S)
            for task in unfinished:
                task.cancel()


class _Runner:
    """Repeats one chore on this server."""

    def __init__(self, chore: Chore, every_s: float, services: Services, stop: asyncio.Event) -> None:
        self._chore, self._every_s, self._services, self._stop = chore, every_s, services, stop
        self._holder = secrets.token_hex(8)
        self._last_failure = ""

    async def repeat(self) -> None:
        run_once = self._run_if_due if self._chore.fleet_wide else self._run_here
        while await self._rest(await run_once()):
            pass

    async def _run_here(self) -> float:
        """Run one slice, and return the seconds until the next."""
        return BETWEEN_SLICES_S if await self._run_slice() else self._every_s

    async def _run_if_due(self) -> float:
        """Run all slices if it is this server's turn, and return the seconds until it should ask again."""
        write, lease = self._services.database.write, (self._chore.name, self._holder)
        try:
            if wait_s := await write(leases.take_lease, *lease, self._every_s):
                return wait_s
            more = await self._run_slice_renewing()
            while more and await self._rest(BETWEEN_SLICES_S) and await write(leases.renew_lease, *lease):
                more = await self._run_slice_renewing()
            await write(leases.release_lease, *lease, not more)
        except Exception as error:
            self._report(error)
            more = True
        return min(self._every_s, leases.LEASE_S) if more else self._every_s

    async def _run_slice_renewing(self) -> bool:
        work = asyncio.create_task(self._run_slice())
        try:
            while True:
                await asyncio.wait([work], timeout=leases.LEASE_S / 3)
                if work.done():
                    return work.result()
                with suppress(*DATABASE_FAILURES):  # the next try may find the database back
                    await self._services.database.write(leases.renew_lease, self._chore.name, self._holder)
        finally:
            work.cancel()

    async def _run_slice(self) -> bool:
        """Return whether there is more to do. A chore that fails gets its usual rest."""
        try:
            more = await self._chore.run(self._services)
        except Exception as error:
            self._report(error)
            return False
        self._last_failure = ""
        return bool(more)

    async def _rest(self, seconds: float) -> bool:
        """Wait, and return False if the server stops meanwhile."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stop.wait()
        return not self._stop.is_set()

    def _report(self, error: Exception) -> None:
        """Log a failure unless it repeats the last one, since some chores run several times a second."""
        of_database = isinstance(error, DATABASE_FAILURES)
        cause = failure_cause(error) if of_database else repr(error)
        if cause != self._last_failure:
            self._last_failure = cause
            log.error(
                "the chore %r failed, and will be tried again: %s",
                self._chore.name,
                cause,
                exc_info=None if of_database else error,
            )
