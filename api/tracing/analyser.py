"""Runs each received file through a child process, and stores what comes of it."""

import asyncio
import logging
import os
import shutil
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from ...core.errors import BadInput, TooLarge, WarpwatchError
from ...core.io_report import IoReport
from ...core.report import Report
from ...core.settings import Settings
from ...core.wire.tracing import HEARTBEAT_S, Outcome
from ..store.db.async_store import AsyncStore
from ..store.db.database import Connection, Store
from ..store.traces.captures import CaptureKey, fail_capture, keep_alive, set_state
from ..store.traces.kernels import store_kernels, traced_gpu_ns
from . import child
from .files import apply_limits, conclude_traces, file_path, index_path, may_hold_environment
from .remarks import annotate

AT_ONCE = min(len(os.sched_getaffinity(0)), 4)
WALL_S = 2 * child.CPU_S
SPARE_S = 30
_ELSEWHERE = "fetch the file with `warpwatch traces download`, and run `warpwatch analyze` on it"
_INHERITED = (
    "PATH",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "HOME",
    "LD_LIBRARY_PATH",
    "LANG",
    "LC_ALL",
)

log = logging.getLogger(__name__)


class Analyser:
    """Analyses a few files at a time. Lives on the server's event loop."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._database = AsyncStore(store)
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._spares: list[asyncio.Task[Process]] = []
        self._tasks: set[asyncio.Task] = set()
        self._held: list[CaptureKey] = []
        self._heartbeat: asyncio.Task | None = None
        self._next_end = asyncio.Event()

    def expect(self, files: int) -> None:
        """Start children now, so that their imports are done when the files arrive."""
        for _ in range(min(files, AT_ONCE) - len(self._spares)):
            self._spares.append(spare := asyncio.create_task(_spawn()))
            self._keep(asyncio.create_task(self._retire(spare)))

    def submit(self, key: CaptureKey, kind: str, label: str, outcome: Outcome) -> None:
        """Start the analysis of a capture whose file has arrived."""
        self._keep(asyncio.create_task(self._analyse(key, kind, label, outcome)))

    def next_end(self) -> asyncio.Event:
        """Return an event that is set when this server next finishes any analysis."""
        return self._next_end

    @contextmanager
    def holding(self, key: CaptureKey) -> Iterator[None]:
        """Tell other servers that this capture is being worked on."""
        self._held.append(key)
        if self._heartbeat is None or self._heartbeat.done():
            self._keep(heartbeat := asyncio.create_task(self._beat()))
            self._heartbeat = heartbeat
        try:
            yield
        finally:
            self._held.remove(key)

    async def aclose(self) -> None:
        """Stop every analysis, and end the child processes."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        while self._spares:
            await _end(await self._spares.pop())

    def _keep(self, task: asyncio.Task) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _retire(self, spare: asyncio.Task[Process]) -> None:
        await asyncio.sleep(SPARE_S)
        if spare in self._spares:
            self._spares.remove(spare)
            await _end(await spare)

    async def _beat(self) -> None:
        while await asyncio.sleep(HEARTBEAT_S, True) and self._held:
            with suppress(Exception):  # the next beat may find the database back
                await self._database.write(keep_alive, list(self._held))

    async def _analyse(self, key: CaptureKey, kind: str, label: str, outcome: Outcome) -> None:
        with self.holding(key):
            try:
                async with self._turns:
                    report = await self._report(key, kind, label)
                annotate(report, outcome)
                await self._database.write(self._store_report, key, report)
            except WarpwatchError as error:
                await self._database.write(self._fail, key, kind, error.reason, error.remedy)
            except Exception:
                log.exception("trace %s could not be analysed", key.trace)
                await self._database.write(
                    self._fail, key, kind, "the server failed, as its log tells", _ELSEWHERE
                )
        self._next_end.set()
        self._next_end = asyncio.Event()
        await asyncio.to_thread(conclude_traces, self._store, key.trace)
        await asyncio.to_thread(apply_limits, self._store, self._settings)

    def _fail(self, connection: Connection, key: CaptureKey, kind: str, reason: str, remedy: str) -> None:
        path = file_path(self._settings, key)
        if kind != "io" and may_hold_environment(path):
            path.unlink(missing_ok=True)
            set_state(connection, key, "analyzing", bytes=None)
            remedy = "run `warpwatch analyze` on your own copy" if remedy == _ELSEWHERE else remedy
        fail_capture(connection, key, reason, remedy)

    async def _report(self, key: CaptureKey, kind: str, label: str) -> Report | IoReport:
        process = await (self._spares.pop(0) if self._spares else _spawn())
        with tempfile.TemporaryDirectory(prefix="warpwatch-") as scratch:
            task = child.Task(kind, str(file_path(self._settings, key)), label, scratch)
            try:
                output, errors = await asyncio.wait_for(
                    process.communicate(msgspec.json.encode(task) + b"\n"), WALL_S
                )
            except TimeoutError:
                raise TooLarge(f"the analysis took more than {WALL_S} s", _ELSEWHERE) from None
            finally:
                await _end(process)
            if process.returncode:
                log.error(
                    "the analysis of trace %s ended with %s: %s",
                    key.trace,
                    process.returncode,
                    errors[-2000:],
                )
                raise TooLarge("the analysis crashed, or went past its limit of time or memory", _ELSEWHERE)
            result = msgspec.json.decode(output, type=child.Result)
            if result.reason:
                raise BadInput(result.reason, result.remedy or "record the trace again")
            if kind == "io":
                return msgspec.json.decode(result.report, type=IoReport)
            await asyncio.to_thread(_copy, Path(scratch, child.INDEX_NAME), index_path(self._settings, key))
            if await asyncio.to_thread(may_hold_environment, path := file_path(self._settings, key)):
                await asyncio.to_thread(_copy, Path(scratch, child.CLEAN_NAME), path)
            return msgspec.json.decode(result.report, type=Report)

    def _store_report(self, connection: Connection, key: CaptureKey, report: Report | IoReport) -> None:
        values: dict[str, object] = {"report": msgspec.json.encode(report).decode()}
        if isinstance(report, Report):
            index_bytes = index_path(self._settings, key).stat().st_size
            values |= {"verdict": report.verdict, "gpu_ns": traced_gpu_ns(report), "index_bytes": index_bytes}
            values["bytes"] = file_path(self._settings, key).stat().st_size
        if set_state(connection, key, "done", **values) and isinstance(report, Report):
            store_kernels(connection, key, (kernel for gpu in report.devices for kernel in gpu.top_kernels))


async def _spawn() -> Process:
    """The child gets none of the server's secrets."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "OPENBLAS_NUM_THREADS": "1"
    }
    command = (sys.executable, "-P", "-m", child.__name__)
    return await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment, start_new_session=True
    )


async def _end(process: Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _copy(source: Path, target: Path) -> None:
    with (
        open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as index,
        target.open("wb") as file,
    ):
        shutil.copyfileobj(index, file)
