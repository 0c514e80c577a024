"""Samples Python stacks with py-spy: those of a job that has no probe, and of any job's DataLoader workers."""

import math
import os
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from ...collectors.procfs import Procfs
from ...core.wire.tracing import PROBE_HINT, Outcome, TraceOptions
from ...probe import wire
from .failure import CaptureFailed, too_large
from .files import Event, sampled_call, timed_from, write_gzip
from .targets import LOADER_WORKER

SPARE_S = 20
MAX_BYTES = 32 << 20
WORKERS_RESTART_S = 0.5  # a DataLoader has none between two epochs


class Call(NamedTuple):
    file: str
    line: int
    function: str
    thread: int
    start_ns: int
    end_ns: int
    depth: int


class _Place(msgspec.Struct, gc=False):
    filename: str
    line: int | None = None


class _Edge(msgspec.Struct, gc=False):
    """Where py-spy saw a call begin or end."""

    name: str
    ph: str
    tid: int
    ts: float
    args: _Place


class LoaderWorkers:
    """Samples a process's DataLoader workers in the background, from `start` on."""

    def __init__(self, pid: int, scratch: Path) -> None:
        self._pid, self._scratch = pid, scratch
        self._sampling: Future[list[Event]] | None = None

    def start(self) -> None:
        if not self._sampling:
            pool = ThreadPoolExecutor(1)
            self._sampling = pool.submit(self._sample)
            pool.shutdown(wait=False)

    def result(self) -> tuple[list[Event], list[str]]:
        """Wait for their events, or else for a note that says why there are none."""
        try:
            return self._sampling.result() if self._sampling else [], []
        except CaptureFailed as error:
            return [], [f"the job waits for its DataLoader, whose workers were not sampled: {error.reason}"]

    def _sample(self) -> list[Event]:
        deadline = time.monotonic() + WORKERS_RESTART_S
        while True:
            workers = self._find()
            with ThreadPoolExecutor() as pool:
                runs = {pid: pool.submit(_sample, pid, 1, self._scratch) for pid in workers}
            events = [
                e for pid, run in runs.items() if not run.exception() for e in _of_worker(pid, run.result())
            ]
            if events:
                return events
            if time.monotonic() > deadline:
                for run in runs.values():
                    run.result()
                raise CaptureFailed("none was found at work")
            time.sleep(0.05)

    def _find(self) -> set[int]:
        """Pick the oldest worker and the newest, which belong to different loaders if there are two."""
        proc, family = Procfs(Path("/")), {self._pid}
        stats = {pid: stat for pid in proc.pids() if (stat := proc.stat(pid)) and not stat.exited}
        for _ in range(2):  # children, or with the forkserver method grandchildren
            family = {pid for pid, stat in stats.items() if stat.parent in family}
            if by_age := sorted(
                (stats[pid].start, pid) for pid in family if stats[pid].comm == LOADER_WORKER
            ):
                return {by_age[0][1], by_age[-1][1]}
        return set()


def capture_stacks(pid: int, options: TraceOptions, scratch: Path, file: IO[bytes]) -> Outcome:
    """Sample a process's stacks, and write them to `file` as a gzipped Chrome trace."""
    workers = LoaderWorkers(pid, scratch)
    workers.start()
    try:
        calls = _sample(pid, math.ceil((options.duration_ms or 1000) / 1000), scratch)
    except CaptureFailed as error:
        raise CaptureFailed(f"the job has no probe, and {error.reason}", error.remedy) from error
    first, last = min(call.start_ns for call in calls), max(call.end_ns for call in calls)
    waited = sum(
        call.end_ns - call.start_ns for call in calls if wire.is_loader_wait(call.file, call.function)
    )
    of_workers, notes = workers.result() if waited > (last - first) * wire.LOADER_WAIT_SHARE else ([], [])
    events = [timed_from(first, event) for event in (*_events(pid, calls), *of_workers)]
    write_gzip(file, [msgspec.json.encode({"baseTimeNanoseconds": first, "traceEvents": events})])
    return Outcome(method="py-spy", notes=[f"for the full trace, {PROBE_HINT}", *notes])


def _of_worker(pid: int, calls: list[Call]) -> list[Event]:
    """Make a worker's events, of only the thread that loads. Forked workers share its id, so the pid stands in."""
    loading = {call.thread for call in calls if call.function == "_worker_loop"}
    # What lies above the loop is the parent's stack at the fork, which the worker is not running.
    top = min((call.depth for call in calls if call.function == "_worker_loop"), default=0)
    own = [call._replace(thread=pid) for call in calls if call.thread in loading and call.depth >= top]
    if not own:
        return []
    name = {"ph": "M", "name": "thread_name", "ts": own[0].start_ns, "args": {"name": "DataLoader worker"}}
    return [name | {"pid": pid, "tid": pid}, *_events(pid, own)]


def _events(pid: int, calls: list[Call]) -> list[Event]:
    return [sampled_call(pid, f"{file}({line}): {function}", *rest) for file, line, function, *rest in calls]


def _sample(pid: int, seconds: int, scratch: Path) -> list[Call]:
    """Return the calls that py-spy sees, callers first. Their times may be some hundredths of a second late."""
    with tempfile.NamedTemporaryFile(dir=scratch) as output:
        _run_py_spy(pid, seconds, output.name)
        ended_ns = time.time_ns()
        if os.path.getsize(output.name) > MAX_BYTES:
            raise too_large(MAX_BYTES)
        try:
            edges = msgspec.json.decode(output.read(), type=list[_Edge])
        except msgspec.DecodeError:
            edges = []
    zero_ns = ended_ns - round(max((edge.ts for edge in edges), default=0) * 1000)
    calls: list[Call] = []
    stacks: defaultdict[int, list[_Edge]] = defaultdict(list)
    for edge in edges:
        if edge.ph == "B":
            stacks[edge.tid].append(edge)
        elif stack := stacks[edge.tid]:
            begin = stack.pop()
            start_ns, end_ns = (zero_ns + round(each.ts * 1000) for each in (begin, edge))
            place = begin.args.filename, begin.args.line or 0, begin.name
            calls.append(Call(*place, edge.tid, start_ns, end_ns, len(stack)))
    if not calls:
        raise CaptureFailed("py-spy saw no Python code run in it", PROBE_HINT)
    return sorted(calls, key=lambda call: (call.start_ns, call.depth))


def _run_py_spy(pid: int, seconds: int, output: str) -> None:
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or "py-spy"
    command = [program, "record", "--nonblocking", "--idle", "--function", "--full-filenames"]
    command += ["--format=chrometrace", f"--pid={pid}", f"--duration={seconds}", f"--output={output}"]
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=seconds + SPARE_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CaptureFailed(f"py-spy did not run ({type(error).__name__})", PROBE_HINT) from error
    if result.returncode:
        said = next(iter(result.stderr.strip().splitlines()), "no reason given").removeprefix("Error: ")
        cause = "the daemon lacks CAP_SYS_PTRACE" if "ermission" in result.stderr else said[:200]
        raise CaptureFailed(f"py-spy could not read its stacks ({cause})", PROBE_HINT)
