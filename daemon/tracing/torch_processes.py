"""On a host without GPUs, finds the processes that run torch, with or without the probe."""

import os
import time

from ...collectors.procfs import Procfs, Stat

FIRST_RECHECK_S = 1.0
# torch gives these names to its data-loader workers and to torchrun.
HELPERS = ("pt_data_worker", "pt_elastic")


class TorchProcesses:
    """Looks at a process ever more rarely, since most import torch at their start or never."""

    def __init__(self, proc: Procfs) -> None:
        self._proc = proc
        self._found: dict[int, Stat] = {}
        self._due: dict[int, tuple[float, float]] = {}  # when to look again, and the wait before that

    def scan(self) -> set[int]:
        now, pids = time.monotonic(), set(self._proc.pids()) - {os.getpid()}
        self._due = {pid: self._due.get(pid, (now, FIRST_RECHECK_S)) for pid in pids}
        self._found = {pid: stat for pid, stat in self._found.items() if self._still_runs(pid, stat)}
        for pid, (due, wait) in self._due.items():
            if due <= now and pid not in self._found:
                self._due[pid] = (now + wait, min(wait * 1.5, 600))
                if self._runs_torch(pid) and (stat := self._proc.stat(pid)):
                    self._found[pid] = stat
        return {pid for pid, stat in self._found.items() if not self._is_fork(stat)}

    def _runs_torch(self, pid: int) -> bool:
        is_python = os.path.basename(self._proc.link(pid, "exe")).startswith("python")
        return is_python and "/libtorch_python.so" in self._proc.read(pid, "maps")

    def _still_runs(self, pid: int, known: Stat) -> bool:
        stat = self._proc.stat(pid)
        return stat is not None and not stat.exited and (stat.start, stat.image) == (known.start, known.image)

    def _is_fork(self, stat: Stat) -> bool:
        parent = self._found.get(stat.parent)
        return parent is not None and parent.image == stat.image
