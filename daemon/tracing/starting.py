"""Says how long to wait for a job so young that it may still be importing torch, or be yet to take a GPU."""

import os
import time
from pathlib import Path

from ...collectors.procfs import Procfs

STARTING_S = 30.0


def time_to_connect(proc: Procfs, pid: int, published: Path) -> float:
    """Return how long the process's probe may still take to connect, or 0 if it has none."""
    environ = proc.environ(pid, ("PYTHONPATH", "WARPWATCH_PROBE")) or {}
    folders = [folder.rstrip("/") for folder in environ.get("PYTHONPATH", "").split(os.pathsep)]
    has_probe = any(f == str(published) or f.endswith(("/probe/boot", "/warpwatch")) for f in folders)
    return _start_up_left(proc, pid) if has_probe and environ.get("WARPWATCH_PROBE") != "off" else 0


def time_to_appear(proc: Procfs, workflow: str) -> float:
    """Return how long a job that was started here under that name may still take to become a target."""
    young = {pid: left for pid in proc.pids() if pid != os.getpid() and (left := _start_up_left(proc, pid))}
    named = {"WARPWATCH_WORKFLOW": workflow}
    return max((left for pid, left in young.items() if proc.environ(pid, named) == named), default=0)


def _start_up_left(proc: Procfs, pid: int) -> float:
    if not (stat := proc.stat(pid)):
        return 0
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start / os.sysconf("SC_CLK_TCK")
    return max(STARTING_S - age_s, 0)
