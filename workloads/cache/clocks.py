"""Times a cache's stages for its meter, without ever waiting for a GPU."""

import threading
from collections import deque
from time import perf_counter
from typing import Any

import torch

from ...probe.cache import Meter


class HostClock:
    """Times stages by the host's clock."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def mark(self) -> Any:
        """Note the start of a stage."""
        return perf_counter()

    def stop(self, stage: str, started: Any) -> None:
        """End the stage that `mark` began."""
        self._meter.time(stage, perf_counter() - started)

    def settle(self) -> None:
        """Report every stage that has ended."""


class CudaClock(HostClock):
    """Times stages by events on the current stream, and reports each once the GPU has passed its end.

    That takes in the copies and kernels, and any of the host's work that the GPU had to wait for.
    """

    def __init__(self, meter: Meter, device: torch.device) -> None:
        super().__init__(meter)
        self._device = device
        self._lock = threading.Lock()
        self._running: deque[tuple[str, Any, Any]] = deque()
        self._spare: list[Any] = []

    def mark(self) -> Any:
        with self._lock:
            event = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def stop(self, stage: str, started: Any) -> None:
        self._running.append((stage, started, self.mark()))
        self._report(wait=False)

    def settle(self) -> None:
        self._report(wait=True)

    def _report(self, wait: bool) -> None:
        with self._lock:
            while self._running and (wait or self._running[0][2].query()):
                stage, started, ended = self._running.popleft()
                if wait:
                    ended.synchronize()
                self._meter.time(stage, started.elapsed_time(ended) / 1000)
                self._spare += started, ended


def clock_for(meter: Meter, device: torch.device) -> HostClock:
    """Make the clock that suits a device."""
    return CudaClock(meter, device) if device.type == "cuda" else HostClock(meter)
