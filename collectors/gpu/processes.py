"""The processes on one GPU or MIG instance."""

import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pynvml

from ...core.records import GpuProcess
from .nvml import ABSENT, code, optional

_COMPUTE = (pynvml.nvmlDeviceGetComputeRunningProcesses_v3, pynvml.nvmlDeviceGetComputeRunningProcesses_v2)
_GRAPHICS = (pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, pynvml.nvmlDeviceGetGraphicsRunningProcesses_v2)
_MPS = (pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v2)
_MPS_SERVER = b"nvidia-cuda-mps"  # as the kernel shortens it
_LARGEST_PID = 2**22


class Processes:
    def __init__(self, handle: Any, proc: Path) -> None:
        self._handle, self._proc = handle, proc
        self._listed: set[int] = set()
        self._servers: set[int] = set()
        self._read_at_us = time.time_ns() // 1000

    def read(self, ours: Collection[int]) -> tuple[GpuProcess, ...] | None:
        """None if they cannot be listed."""
        since_us, self._read_at_us = self._read_at_us, time.time_ns() // 1000
        try:
            compute, graphics, clients = self._list(_COMPUTE), self._list(_GRAPHICS), self._list(_MPS)
        except pynvml.NVMLError:
            return None
        if compute is None:
            return None
        listed = {pid for pid in (*compute, *(graphics or ()), *(clients or ())) if 0 < pid <= _LARGEST_PID}
        if listed != self._listed:
            self._listed, self._servers = listed, set(filter(self._is_mps_server, listed))
        # An MPS server stands for its clients, and is the only sign of them where they cannot be listed.
        pids = sorted(listed.difference(ours, () if clients is None else self._servers))
        weights = self._weights(pids, since_us) if len(pids) > 1 else {}
        return tuple(GpuProcess(pid, weights.get(pid)) for pid in pids)

    def _list(self, versions: tuple[Any, ...]) -> list[int] | None:
        for function in versions:
            try:
                return [process.pid for process in function(self._handle)]
            except pynvml.NVMLError as error:
                if code(error) not in ABSENT:
                    raise
        return None

    def _is_mps_server(self, pid: int) -> bool:
        try:
            return (self._proc / str(pid) / "comm").read_bytes().startswith(_MPS_SERVER)
        except OSError:
            return False

    def _weights(self, pids: list[int], since_us: int) -> dict[int, float]:
        """The driver omits idle processes, and sometimes adds rows of garbage."""
        rows = optional(pynvml.nvmlDeviceGetProcessUtilization, self._handle, since_us) or ()
        seen: dict[int, list[int]] = {pid: [] for pid in pids}
        for row in rows:
            if row.pid in seen and row.smUtil <= 100:
                seen[row.pid].append(row.smUtil)
        most = max(map(len, seen.values()))
        return {pid: sum(percents) / most / 100 for pid, percents in seen.items()} if most else {}
