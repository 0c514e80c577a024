"""What routes and pages call to start a trace or hand in a file. It is `app.state.tracing`."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec
import sqlalchemy as sa
from fastapi import FastAPI

from ...core.errors import Conflict
from ...core.settings import Settings
from ...core.text import clean_name
from ...core.times import DAY
from ...core.wire.access import Caller
from ...core.wire.tracing import Outcome, Trace, TraceRequest
from ..auth import check_host
from ..chores import periodic_traces as periodic
from ..chores.runner import repeat
from ..reports.traces import read_trace
from ..store.db.database import Store
from ..store.traces import captures
from ..store.traces.captures import Key
from ..store.traces.expiry import delete_traces
from ..store.traces.targets import forget_gone_hosts
from ..transactions import Transactions
from . import files
from .analyser import Analyser
from .dispatcher import LOOK_EVERY_S, Dispatcher
from .requests import begin_upload, queue_trace

SWEEP_EVERY_S = 600

log = logging.getLogger(__name__)


class Desk:
    def __init__(self, store: Store, settings: Settings, is_stopping: Callable[[], bool]) -> None:
        self._store, self._settings, self._is_stopping = store, settings, is_stopping
        self.database = Transactions(store)
        self.dispatcher = Dispatcher(self.database, is_stopping)
        self.analyser = Analyser(store, settings)

    async def request(self, caller: Caller, request: TraceRequest) -> Trace:
        trace_id = await self.database.write(queue_trace, caller, request)
        self.dispatcher.look_now()
        return await self.database.read(read_trace, caller, trace_id)

    async def wait_for(self, caller: Caller, trace_id: str, seconds: float) -> Trace:
        """The trace once it has ended, or as it is when the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            ending = self.analyser.next_end()
            trace = await self.database.read(read_trace, caller, trace_id)
            if trace.ended or self._is_stopping() or (left := deadline - time.monotonic()) <= 0:
                return trace
            await asyncio.wait([ending], timeout=min(left, LOOK_EVERY_S))

    async def take_capture(self, caller: Caller, key: Key, body: AsyncIterator[bytes], declared: int) -> None:
        row = await self.database.read(own_capture, caller, key)
        outcome = msgspec.json.decode(row.outcome or "{}", type=Outcome)
        await self._take(
            key, row.kind, f"{row.host} pid {row.pid}" if row.pid else row.host, outcome, body, declared
        )

    async def take_upload(
        self, caller: Caller, workflow: str, name: str, body: AsyncIterator[bytes], declared: int
    ) -> Trace:
        key = await self.database.write(begin_upload, caller, clean_name(workflow))
        self.analyser.expect(1)
        try:
            await self._take(key, "timeline", clean_name(name), Outcome(), body, declared)
        except Exception:
            await self.database.write(delete_traces, [key.trace])
            files.remove_files(self._settings, key.trace)
            raise
        log.info("%r uploaded trace %s", caller.name, key.trace)
        return await self.database.read(read_trace, caller, key.trace)

    async def delete(self, caller: Caller, trace_id: str) -> Trace:
        trace = await self.database.read(read_trace, caller, trace_id)
        if not trace.ended:
            raise Conflict(f"trace {trace_id} is still {trace.state}: delete it once it has ended")
        await self.database.write(delete_traces, [trace_id])
        await asyncio.to_thread(files.remove_files, self._settings, trace_id)
        log.info("%r deleted trace %s", caller.name, trace_id)
        return trace

    async def _take(
        self, key: Key, kind: str, label: str, outcome: Outcome, body: AsyncIterator[bytes], declared: int
    ) -> None:
        with self.analyser.holding(key):
            size = await files.receive_file(self._settings, key, body, declared)
            if not await self.database.write(captures.begin_analysis, key, size):
                raise Conflict(f"capture {key.number} of trace {key.trace} is not being recorded")
        self.analyser.submit(key, kind, label, outcome)

    async def keep_house(self) -> None:
        await asyncio.to_thread(files.sweep, self._store, self._settings)
        await self.database.write(forget_gone_hosts, time.time() - DAY)

    async def trace_periodically(self) -> None:
        if await asyncio.to_thread(
            periodic.queue_periodic_traces, self._store, self._settings.trace_every or 0
        ):
            self.dispatcher.look_now()


def own_capture(connection: sa.Connection, caller: Caller, key: Key) -> sa.Row:
    row = captures.recording_capture(connection, key)
    check_host(caller, row.host)
    return row


@asynccontextmanager
async def open_desk(app: FastAPI) -> AsyncIterator[None]:
    settings: Settings = app.state.settings
    desk = app.state.tracing = Desk(app.state.store, settings, lambda: getattr(app.state, "stopping", False))
    chores = []
    if app.state.lasting:
        chores = [desk.dispatcher.run(), repeat(desk.keep_house, min(SWEEP_EVERY_S, settings.keep_traces))]
        if settings.trace_every:
            chores.append(repeat(desk.trace_periodically, min(periodic.ROUND_S, settings.trace_every)))
    tasks = list(map(asyncio.create_task, chores))
    yield
    for task in tasks:
        task.cancel()
    await desk.analyser.close()
