"""Detaches CUPTI after a trace, since a job may stay slower while it is attached.

With TEARDOWN_CUPTI=1, Kineto's `CuptiActivityApi::teardownContext` starts a thread, which waits until some
CUDA runtime call has finalised CUPTI and then reads the variable again. A job that exits while it waits can
hang, and a profile that begins meanwhile is empty. So the probe makes that call, and sees the thread end.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .. import wire
from ..descriptors import TASKS, read_text
from ..unpatched import posix, time

VARIABLE = "TEARDOWN_CUPTI"
LONGEST_WAIT_S = 10.0
JOBS_WAIT_S = 0.3
LOOK_EVERY_S = 0.002


def hazard(torch: Any, uses_graphs: bool) -> str:
    """Say why CUPTI cannot be detached from this job after a trace, or return "" if it can."""
    version = tuple(int(part) for part in (torch.version.cuda or "0.0").split(".")[:2])
    if uses_graphs and torch.version.cuda and version < (12, 6):
        return f"the job uses CUDA graphs on CUDA {torch.version.cuda}, before 12.6"
    return f"the job sets {VARIABLE}=0" if os.environ.get(VARIABLE) == "0" else ""


def asked_by_job() -> bool:
    """Say whether the job has CUPTI detached after its own profiles."""
    return os.environ.get(VARIABLE) == "1"


@contextmanager
def detaching(torch: Any, wanted: bool) -> Iterator[set[str]]:
    """Have the profiler that stops in this block detach CUPTI, or not, and wait until it has.

    Afterwards the set holds the threads that are still at it, for `complete`.
    """
    threads: set[str] = set()
    before = _our_threads()
    changed = wanted != asked_by_job()
    if changed:
        posix.putenv(VARIABLE, str(int(wanted)))  # Kineto reads it in C, and `os.environ` never shows it
    try:
        yield threads
    finally:
        if wanted:
            threads |= _our_threads() - before
            complete(torch, threads)
        if changed and VARIABLE in os.environ:
            posix.putenv(VARIABLE, os.environ[VARIABLE])
        elif changed:
            posix.unsetenv(VARIABLE)


def complete(torch: Any, threads: set[str]) -> None:
    """Call CUDA's runtime until Kineto's threads have ended, and take those that have out of the set."""
    deadline = time.monotonic() + LONGEST_WAIT_S
    while threads and time.monotonic() < deadline:
        call_runtime(torch)
        time.sleep(LOOK_EVERY_S)
        threads -= {thread for thread in threads if not posix.access(f"{TASKS}/{thread}", os.F_OK)}


def complete_the_jobs(torch: Any) -> None:
    """Finish a teardown that the job's own profiler began. Its thread is unknown, and may not be waiting yet."""
    deadline = time.monotonic() + JOBS_WAIT_S
    while time.monotonic() < deadline:
        call_runtime(torch)
        time.sleep(LOOK_EVERY_S)


def call_runtime(torch: Any) -> None:
    """Call `cudaGetDevice`, which neither makes a context nor waits for the GPU."""
    with suppress(Exception):
        torch.cuda.current_device()


def _our_threads() -> set[str]:
    """List the probe's threads. A thread is born with the name of the one that started it."""
    return {t for t in posix.listdir(TASKS) if read_text(f"{TASKS}/{t}/comm").strip() == wire.THREAD_NAME}
