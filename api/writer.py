"""Stores uploads in groups: those that arrive together share one transaction."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from ..core.errors import Unavailable
from ..core.wire.batch import Receipt, Upload
from .store.db.database import Store
from .store.db.failures import is_outage
from .store.ingest import ingest

GATHER_S = 0.2
MOST_ROWS = 20_000
MOST_WAITING_ROWS = 2_000_000

Waiting = tuple[Upload, asyncio.Future[Receipt]]


class Writer:
    """Has a thread and connections of its own, so that no other work can keep it waiting for one."""

    def __init__(self, store: Store) -> None:
        self._store = store.reserved()
        self._thread = ThreadPoolExecutor(1, "ingest")
        self._waiting: list[Waiting] = []
        self._waiting_rows = 0
        self._task: asyncio.Task[None] | None = None

    async def write(self, upload: Upload) -> Receipt:
        """Store an upload, and return once it is committed."""
        if self._waiting_rows > MOST_WAITING_ROWS:
            raise Unavailable("the database is behind", "the daemon keeps the batch and tries again")
        done: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._waiting.append((upload, done))
        self._waiting_rows += _size(upload)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await asyncio.shield(done)

    async def _drain(self) -> None:
        while self._waiting:
            started = time.monotonic()
            group = self._take()
            outcomes = await asyncio.wrap_future(
                self._thread.submit(self._commit, [upload for upload, _ in group])
            )
            crowded = bool(self._waiting) and self._waiting_rows < MOST_ROWS
            for (_, done), outcome in zip(group, outcomes, strict=True):
                done.set_exception(outcome) if isinstance(outcome, Exception) else done.set_result(outcome)
            # A lone sender is answered at once. A crowd is worth waiting for.
            if crowded:
                await asyncio.sleep(started + GATHER_S - time.monotonic())

    def _take(self) -> list[Waiting]:
        count = rows = 0
        while count < len(self._waiting) and rows < MOST_ROWS:
            rows += _size(self._waiting[count][0])
            count += 1
        group, self._waiting = self._waiting[:count], self._waiting[count:]
        self._waiting_rows -= rows
        return group

    def _commit(self, uploads: list[Upload]) -> list[Receipt | Exception]:
        try:
            return list(ingest(self._store, uploads))
        except Exception as error:
            if len(uploads) == 1 or is_outage(error):
                return [error] * len(uploads)
        # One upload must not fail the others.
        half = len(uploads) // 2
        return self._commit(uploads[:half]) + self._commit(uploads[half:])


def _size(upload: Upload) -> int:
    return sum(1 + len(batch.rows) for batch in upload.batches)
