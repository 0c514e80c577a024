"""Finds what may keep this process from the performance counters: a missing right, or another program."""

import re
from collections.abc import Collection
from pathlib import Path

from ...procfs import list_folder, read_bytes, read_text
from ..nvml import is_older

# As the kernel shortens them.
PROFILERS = ("ncu", "nsys", "nvprof", "nv-nsight-cu-cl")
MONITORS = ("nv-hostengine", "dcgm-exporter", "dcgm-exporter-e", "dynolog")  # -e: its image's entry script
_FULL_SCAN_EVERY = 30
_SYS_ADMIN, _PERFMON = 1 << 21, 1 << 38


def takes_perfmon(release: str) -> bool:
    """Whether this driver lets CAP_PERFMON profile. `kern_profiler_v2.c` does at 565.77, and not up to 560."""
    return not is_older(release, 565, 77)


def remedy(release: str) -> str:
    """Say how to permit profiling on this driver."""
    grant = "grant CAP_PERFMON or CAP_SYS_ADMIN"
    if not takes_perfmon(release):
        grant = f"driver {release} ignores CAP_PERFMON: grant CAP_SYS_ADMIN (deploy/systemd/old-driver.conf)"
    return f"{grant}, or load the driver with NVreg_RestrictProfilingToAdminUsers=0"


def may_profile(release: str, proc: Path = Path("/proc")) -> bool:
    """Whether this version of the driver lets this process read the counters that CUPTI uses."""
    if re.search(r"^RmProfilingAdminOnly:\s*0\b", read_text(proc / "driver/nvidia/params"), re.MULTILINE):
        return True
    held = re.search(r"^CapEff:\s*([0-9a-f]+)", read_text(proc / "self/status"), re.MULTILINE)
    # Capabilities count only in the first user namespace, which maps every uid.
    first_namespace = read_text(proc / "self/uid_map").split() in ([], ["0", "0", "4294967295"])
    enough = _SYS_ADMIN | (_PERFMON if takes_perfmon(release) else 0)
    return bool(held and int(held[1], 16) & enough and first_namespace)


class ProgramFinder:
    """Finds running programs by name: by default, profilers that want the counters for themselves."""

    def __init__(self, proc: Path, names: Collection[str] = PROFILERS) -> None:
        self._proc, self._names = str(proc), {name.encode() for name in names}
        self._seen: set[str] = set()
        self._settled: set[str] = set()
        self._scans = 0

    def running(self) -> dict[int, str]:
        """Return their names by pid. A process is read at its first two scans, in case it has yet to `exec`."""
        pids = set(list_folder(self._proc))
        self._scans += 1
        unread = pids - self._settled if self._scans % _FULL_SCAN_EVERY else pids
        found = {pid: name for pid in unread if pid.isdigit() and (name := self._name(pid)) in self._names}
        self._settled, self._seen = (pids & self._seen) - found.keys(), pids
        return {int(pid): name.decode() for pid, name in found.items()}

    def _name(self, pid: str) -> bytes:
        name, _, rest = read_bytes(f"{self._proc}/{pid}/stat", 128).partition(b"(")[2].rpartition(b") ")
        return b"" if rest.startswith(b"Z") else name
