"""Finds running programs that want the GPUs' performance counters for themselves."""

import os
from collections.abc import Collection
from pathlib import Path

# As the kernel shortens them.
PROFILERS = ("ncu", "nsys", "nvprof", "nv-nsight-cu-cl")
MONITORS = ("nv-hostengine", "dcgm-exporter", "dynolog")
_FULL_SCAN_EVERY = 30


class Programs:
    def __init__(self, proc: Path, names: Collection[str] = PROFILERS) -> None:
        self._proc, self._names = str(proc), {name.encode() for name in names}
        self._seen: set[str] = set()
        self._settled: set[str] = set()
        self._scans = 0

    def running(self) -> dict[int, str]:
        """Names by pid. A process is read at its first two scans, since it may not have run `exec` yet."""
        try:
            pids = set(os.listdir(self._proc))
        except OSError:
            return {}
        self._scans += 1
        unread = pids - self._settled if self._scans % _FULL_SCAN_EVERY else pids
        found = {pid: name for pid in unread if pid.isdigit() and (name := self._name(pid)) in self._names}
        self._settled, self._seen = (pids & self._seen) - found.keys(), pids
        return {int(pid): name.decode() for pid, name in found.items()}

    def _name(self, pid: str) -> bytes:
        try:
            with open(f"{self._proc}/{pid}/stat", "rb", buffering=0) as file:
                name, _, rest = file.read(128).partition(b"(")[2].rpartition(b") ")
        except OSError:
            return b""
        return b"" if rest.startswith(b"Z") else name
