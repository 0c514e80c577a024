"""The processes on one GPU or MIG instance."""

import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pynvml

from ...core.records import GpuProcess
from ..procfs import read_bytes
from .nvml import first_answer, optional

# `_v2` first: early R535 drivers write longer rows under the name `_v3` (nvitop 79, go-nvml 75).
_COMPUTE = (pynvml.nvmlDeviceGetComputeRunningProcesses_v2, pynvml.nvmlDeviceGetComputeRunningProcesses_v3)
_GRAPHICS = (pynvml.nvmlDeviceGetGraphicsRunningProcesses_v2, pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3)
_MPS = (pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v2, pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3)
_MPS_SERVER = b"nvidia-cuda-mps"  # as the kernel shortens it
_LARGEST_PID = 2**22
_LIST_ALL_EVERY = 10  # ticks


class Processes:
    """Lists one GPU's compute, graphics and MPS processes."""

    def __init__(self, handle: Any, proc: Path) -> None:
        self._handle, self._proc = handle, proc
        self._listed: set[int] = set()
        self._servers: set[int] = set()
        self._graphics: set[int] | None = None
        self._clients: set[int] | None = None
        self._signs: object = None
        self._ticks = 0
        self._read_at_us = time.time_ns() // 1000

    def read(self, ours: Collection[int], memory_used: float | None) -> tuple[GpuProcess, ...] | None:
        """List the processes other than `ours`, or return None if they cannot be listed."""
        since_us, self._read_at_us = self._read_at_us, time.time_ns() // 1000
        if (compute := self._list(_COMPUTE)) is None:
            return None
        # Each listing holds a driver lock that jobs wait for, so the rare kinds wait for a sign of change.
        self._ticks += 1
        signs = (compute, memory_used, self._ticks // _LIST_ALL_EVERY)
        if signs != self._signs or self._graphics or self._servers or self._clients:
            self._signs, self._graphics, self._clients = signs, self._list(_GRAPHICS), self._list(_MPS)
        listed = compute.union(self._graphics or (), self._clients or ())
        if listed != self._listed:
            self._listed, self._servers = listed, set(filter(self._is_mps_server, listed))
        # An MPS server stands for its clients, and is the only sign of them where they cannot be listed.
        pids = sorted(listed.difference(ours, () if self._clients is None else self._servers))
        weights = self._weights(pids, since_us) if len(pids) > 1 else {}
        return tuple(GpuProcess(pid, weights.get(pid)) for pid in pids)

    def _list(self, versions: tuple[Any, ...]) -> set[int] | None:
        rows = first_answer(versions, self._handle)
        return None if rows is None else {row.pid for row in rows if 0 < row.pid <= _LARGEST_PID}

    def _is_mps_server(self, pid: int) -> bool:
        return read_bytes(f"{self._proc}/{pid}/comm").startswith(_MPS_SERVER)

    def _weights(self, pids: list[int], since_us: int) -> dict[int, float]:
        """Give each process's mean SM utilisation.

        The driver omits idle processes, and sometimes adds rows of garbage.
        """
        rows = optional(pynvml.nvmlDeviceGetProcessUtilization, self._handle, since_us) or ()
        seen: dict[int, list[int]] = {pid: [] for pid in pids}
        for row in rows:
            if row.pid in seen and row.smUtil <= 100:
                seen[row.pid].append(row.smUtil)
        most = max(map(len, seen.values()))
        return {pid: sum(percents) / most / 100 for pid, percents in seen.items()} if most else {}
