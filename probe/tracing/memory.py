"""Keeps a trace from taking memory that the job needs."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from ..descriptors import read_text
from ..unpatched import posix
from .guards import Refusal

MAX_RECORDING_BYTES = 64 << 20
LEAST_HEADROOM_BYTES = 192 << 20
# Exporting takes about eight times what recording did, and several ranks may share one limit.
HEADROOM_PER_BYTE = 32
# The profiler cannot add more between two looks, so a larger step is the job's own doing.
LARGEST_STEP_BYTES = 16 << 20
LOOKS_TO_AGREE = 3

_CGROUPS = "/sys/fs/cgroup"
# By controller: its folder, the limit, the use, and the part of the use that the kernel can take back.
_FILES = {
    "": ("", "memory.max", "memory.current", "file"),
    "memory": ("/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
}


class MemoryWatch:
    """Tells when a trace has taken too much memory.

    The profiler does not say how much it holds, so a gradual, lasting rise in memory stands for that.
    """

    def __init__(self) -> None:
        free = min(headrooms())
        if free < LEAST_HEADROOM_BYTES:
            reason = (
                f"the job has only {max(free, 0) >> 20} MiB of memory to spare, which a trace could exhaust"
            )
            raise Refusal(reason, "give it more memory")
        self._limit = min(MAX_RECORDING_BYTES, free // HEADROOM_PER_BYTE)
        self._last = self._lowest = _private_bytes()
        self._growth: deque[int] = deque([0], maxlen=LOOKS_TO_AGREE)

    def restart(self) -> None:
        """Measure growth from now, since starting the profiler loads code and buffers that do not grow."""
        self._last = self._lowest = _private_bytes()

    def excess(self) -> str:
        """Say why the trace must end, or return "" while it is within its limit."""
        now = _private_bytes()
        step, self._last = now - self._last, now
        self._lowest = min(self._lowest, now)
        gradual = self._growth[-1] + (step if abs(step) <= LARGEST_STEP_BYTES else 0)
        self._growth.append(max(min(gradual, now - self._lowest), 0))  # what was given back was the job's
        return (
            f"it reached its memory limit of {self._limit >> 20} MiB"
            if min(self._growth) > self._limit
            else ""
        )


def headrooms() -> Iterator[int]:
    """Yield the bytes left on the machine, and under each cgroup limit."""
    yield _figures("/proc/meminfo").get("MemAvailable:", 1 << 40) << 10
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _FILES:
            continue
        root, limit, used, cached = _FILES[controller]
        parts = path.rstrip("/").split("/")
        for folder in (_CGROUPS + root + "/".join(parts[: depth + 1]) for depth in range(len(parts))):
            with suppress(ValueError):  # no such file, or no limit
                left = int(read_text(f"{folder}/{limit}")) - int(read_text(f"{folder}/{used}"))
                stat = _figures(f"{folder}/memory.stat")
                yield left + stat.get(cached, 0) - stat.get("shmem", 0)


def trim_heap() -> None:
    """Return freed memory to the system. glibc would keep the export's for as long as the job runs."""
    ctypes.CDLL(None).malloc_trim(0)


def _private_bytes() -> int:
    _, resident, shared, *_ = map(int, read_text("/proc/self/statm").split())
    return (resident - shared) * posix.sysconf("SC_PAGE_SIZE")


def _figures(path: str) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, read_text(path).splitlines())}
