"""A job's own cgroup, on version 1, version 2 or both: its processes, CPU quota and I/O stalls."""

import os
from pathlib import Path

from ..procfs import read_bytes

# Version 2 alone, version 2 beside version 1, then the version 1 hierarchies that schedulers use.
_HIERARCHIES = ("", "unified", "freezer", "pids", "cpuacct", "cpu", "memory", "devices", "cpuset", "systemd")


class JobCgroup:
    """One job's cgroup, in whichever hierarchy has it."""

    def __init__(self, host_root: Path, path: str) -> None:
        self._mount = str(host_root / "sys/fs/cgroup")
        self.path = path

    def pids(self) -> set[int]:
        """List the processes in the cgroup and below it."""
        for hierarchy in _HIERARCHIES:
            if pids := _pids_below(f"{self._mount}/{hierarchy}{self.path}"):
                return pids
        return set()

    def io_stall_s(self) -> float | None:
        """Read the total time that some process was stalled on I/O, or None without pressure figures."""
        for hierarchy in _HIERARCHIES[:2]:
            if some := read_bytes(f"{self._mount}/{hierarchy}{self.path}/io.pressure").partition(b"\n")[0]:
                return int(some.rpartition(b"total=")[2]) / 1e6
        return None


def cpu_quota(host_root: Path, pid: int) -> float | None:
    """Find the tightest quota, in cores, of a process's cgroup and those above it."""
    mount = host_root / "sys/fs/cgroup"
    quotas = []
    for line in os.fsdecode(read_bytes(f"{host_root}/proc/{pid}/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        for folder in (Path(path), *Path(path).parents):
            if not controllers:
                quotas.append(read_bytes(f"{mount}{folder}/cpu.max").split())
            elif "cpu" in controllers.split(","):
                quotas.append(
                    [read_bytes(f"{mount}/cpu{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")]
                )
    return min((int(q[0]) / int(q[1]) for q in quotas if q and q[0].strip().isdigit()), default=None)


def _pids_below(folder: str) -> set[int]:
    try:
        with os.scandir(folder) as entries:
            children = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return set()
    own = set(map(int, read_bytes(f"{folder}/cgroup.procs").split())) - {0}  # 0 is outside our pid namespace
    return own.union(*map(_pids_below, children))
