"""Starts traces, takes in their files and deletes them, on behalf of the routes."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from ...core.errors import Conflict, NotFound
from ...core.settings import Settings
from ...core.text import clean_name
from ...core.wire.access import Caller
from ...core.wire.tracing import Outcome, Trace, TraceChange, TraceRequest
from ..access import check_host
from ..reports.traces import read_trace
from ..store.db.async_store import AsyncStore
from ..store.db.database import Connection, Store
from ..store.traces import captures
from ..store.traces.captures import CaptureKey, CaptureProgress
from ..store.traces.expiry import delete_traces
from . import files
from .analyser import Analyser
from .dispatcher import LOOK_EVERY_S, Dispatcher
from .requests import begin_upload, correct_upload, queue_trace

log = logging.getLogger(__name__)


class TraceService:
    """One server's part in tracing. Lives on its event loop."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        is_stopping: Callable[[], bool],
        for_callers: Store | None = None,
    ) -> None:
        """Requests use `for_callers`, which may hide rows. Work that serves everybody uses `store`."""
        self._settings, self._is_stopping = settings, is_stopping
        self._database = AsyncStore(for_callers or store)
        self.dispatcher = Dispatcher(AsyncStore(store), is_stopping)
        self.analyser = Analyser(store, settings)

    async def request(self, caller: Caller, request: TraceRequest) -> Trace:
        """Queue a trace, and wake the daemons that it needs."""
        trace_id = await self._database.write(queue_trace, caller, request)
        await self.dispatcher.wake_hosts_with_orders()
        return await self._database.read(read_trace, caller, trace_id)

    async def wait_for(self, caller: Caller, trace_id: str, seconds: float) -> Trace:
        """Return the trace once it has ended, or as it is when the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            ending = self.analyser.next_end()
            trace = await self._database.read(read_trace, caller, trace_id)
            if trace.ended or self._is_stopping() or (left := deadline - time.monotonic()) <= 0:
                return trace
            with suppress(TimeoutError):  # another server may be the one that analyses it
                await asyncio.wait_for(ending.wait(), min(left, LOOK_EVERY_S))

    async def take_outcome(self, caller: Caller, key: CaptureKey, outcome: Outcome) -> None:
        """Store why a capture failed, or what its daemon knows about the file that follows."""
        await self._database.write(_store_own_outcome, caller, key, outcome)

    async def take_capture(
        self, caller: Caller, key: CaptureKey, body: AsyncIterator[bytes], declared: int
    ) -> None:
        """Store the file that a daemon recorded, and start its analysis."""
        capture = await self._database.read(_awaited_capture, caller, key)
        label = f"{capture.host} pid {capture.pid}" if capture.pid else capture.host
        await self._take(key, capture.kind, label, capture.outcome, body, declared)

    async def take_upload(
        self, caller: Caller, workflow: str, name: str, body: AsyncIterator[bytes], declared: int
    ) -> Trace:
        """Store a trace that was made elsewhere, and start its analysis."""
        name = clean_name(name)
        key = await self._database.write(begin_upload, caller, workflow, name or None)
        self.analyser.expect(1)
        try:
            await self._take(key, "timeline", name or "the upload", Outcome(), body, declared)
        except Exception:
            await self._database.write(delete_traces, [key.trace])
            files.remove_files(self._settings, key.trace)
            raise
        log.info("%r uploaded trace %s", caller.name, key.trace)
        return await self._database.read(read_trace, caller, key.trace)

    async def correct(self, caller: Caller, trace_id: str, change: TraceChange) -> Trace:
        """Change what was said of an upload."""
        await self._database.write(correct_upload, caller, trace_id, change)
        return await self._database.read(read_trace, caller, trace_id)

    async def delete(self, caller: Caller, trace_id: str) -> Trace:
        """Remove a trace that has ended, with its files."""
        trace = await self._database.read(read_trace, caller, trace_id)
        if not trace.ended:
            raise Conflict(f"trace {trace_id} is still {trace.state}", "delete it once it has ended")
        await self._database.write(delete_traces, [trace_id])
        await asyncio.to_thread(files.remove_files, self._settings, trace_id)
        log.info("%r deleted trace %s", caller.name, trace_id)
        return trace

    async def _take(
        self,
        key: CaptureKey,
        kind: str,
        label: str,
        outcome: Outcome,
        body: AsyncIterator[bytes],
        declared: int,
    ) -> None:
        with self.analyser.holding(key):
            size = await files.receive_file(self._settings, key, body, declared)
            if not await self._database.write(captures.begin_analysis, key, size):
                raise _not_recording(key)
        self.analyser.submit(key, kind, label, outcome)


def _awaited_capture(connection: Connection, caller: Caller, key: CaptureKey) -> CaptureProgress:
    """Return a capture that the caller's host is recording."""
    capture = captures.capture_progress(connection, key)
    if capture is None:
        raise NotFound(f"trace {key.trace} has no capture {key.number}")
    if not capture.awaits_file:
        raise _not_recording(key)
    check_host(caller, capture.host)
    return capture


def _store_own_outcome(connection: Connection, caller: Caller, key: CaptureKey, outcome: Outcome) -> None:
    _awaited_capture(connection, caller, key)
    captures.store_outcome(connection, key, outcome)


def _not_recording(key: CaptureKey) -> Conflict:
    return Conflict(f"capture {key.number} of trace {key.trace} is not being recorded")
