"""What the threads of a job's processes are doing: how busy each is, and whether one is waiting for I/O."""

import re
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from ..procfs import TICKS_PER_SECOND, list_folder, read_bytes
from .job_usage import read_stat

LEAST_TRAFFIC_BYTES_S = 100_000
# A reaper with nothing in flight waits in the same place, but wakes only for its timeout.
LEAST_WAKES_S = 5
# On a fast disk, a thread spends its time issuing requests and not waiting for them.
LEAST_KERNEL_SHARE = 0.7
LEAST_KERNEL_CORES = 0.05
LEAST_BYTES_PER_KERNEL_S = 20 * 2**20
# Where the kernel puts a thread to sleep in io_getevents and io_uring_enter. Inlining decides which name shows.
_ASYNC_WAIT = re.compile(rb"read_events|io_p?getevents|io_cqring_wait|io_uring_enter")


class Io(IntEnum):
    """What a thread was doing about I/O when it was looked at."""

    NONE = 0
    BLOCKED = 1  # in uninterruptible sleep
    IN_CALL = 2  # issuing requests, or waiting for asynchronous ones: the kernel counts neither as a stall


class ThreadUse(NamedTuple):
    """One thread since the last look."""

    busy: float  # share of the time that it ran, or queued for a CPU
    io: Io


class _Counts(NamedTuple):
    runnable_ns: int = 0
    wakes: int = 0
    user_ticks: int = 0
    kernel_ticks: int = 0
    blocked: bool = False


class ThreadWatch:
    """Looks at a job's threads from scan to scan. A thread that has not run since costs one small read."""

    def __init__(self, proc: str) -> None:
        self._proc = proc
        self._counts: dict[int, dict[str, _Counts]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._counts.values()))

    def look(self, disk_bytes: Mapping[int, int], elapsed: float) -> dict[int, list[ThreadUse]]:
        """Describe the threads that ran or are blocked, given each process's disk traffic since the last look.

        A process that is new has only its starting counts taken.
        """
        before, self._counts, uses = self._counts, {}, {}
        for pid, moved in disk_bytes.items():
            folder, known = f"{self._proc}/{pid}/task", before.get(pid)
            counts = self._counts[pid] = {}
            for thread in list_folder(folder):
                last = (known or {}).get(thread, _Counts())
                now = counts[thread] = _read_counts(folder, thread, last)
                if known is not None and (now is not last or now.blocked):
                    io = Io.BLOCKED if now.blocked else Io.NONE
                    has_traffic = moved >= LEAST_TRAFFIC_BYTES_S * elapsed
                    if not io and has_traffic and _in_io_call(f"{folder}/{thread}", last, now, elapsed):
                        io = Io.IN_CALL
                    busy = (now.runnable_ns - last.runnable_ns) / 1e9 / elapsed
                    uses.setdefault(pid, []).append(ThreadUse(min(1.0, max(0.0, busy)), io))
        return uses


def _read_counts(folder: str, thread: str, last: _Counts) -> _Counts:
    if not (words := read_bytes(f"{folder}/{thread}/schedstat").split()):
        return last
    runnable_ns = int(words[0]) + int(words[1])
    if runnable_ns == last.runnable_ns or not (stat := read_stat(folder, thread)):
        return last
    return _Counts(runnable_ns, int(words[2]), int(stat[11]), int(stat[12]), stat[0] == b"D")


def _in_io_call(thread: str, last: _Counts, now: _Counts, elapsed: float) -> bool:
    asleep_in = read_bytes(f"{thread}/wchan")
    if asleep_in not in (b"", b"0"):
        return bool(_ASYNC_WAIT.search(asleep_in)) and now.wakes - last.wakes >= LEAST_WAKES_S * elapsed
    user, kernel = now.user_ticks - last.user_ticks, now.kernel_ticks - last.kernel_ticks
    if kernel < max(LEAST_KERNEL_SHARE * (user + kernel), LEAST_KERNEL_CORES * elapsed * TICKS_PER_SECOND):
        return False
    words = read_bytes(f"{thread}/io").split()  # a thread that spins on sched_yield is in the kernel too
    own_bytes = int(words[9]) + int(words[11]) if words else 0
    return own_bytes >= LEAST_BYTES_PER_KERNEL_S * now.kernel_ticks / TICKS_PER_SECOND
