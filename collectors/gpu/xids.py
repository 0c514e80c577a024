"""Xid errors that the driver reports for one card."""

from contextlib import suppress
from typing import Any

import pynvml

from .nvml import optional

_MOST_PER_TICK = 32
NO_INSTANCE = 0xFFFFFFFF


class Xids:
    def __init__(self, handle: Any) -> None:
        self._events = optional(pynvml.nvmlEventSetCreate)
        try:
            if self._events:
                pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
        except pynvml.NVMLError:
            self.close()

    def read(self) -> list[tuple[int, int]]:
        """Each new Xid, with the MIG instance that it came from."""
        found = []
        with suppress(pynvml.NVMLError):  # a quiet GPU answers with a timeout
            while self._events and len(found) < _MOST_PER_TICK:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                found.append((event.eventData, event.gpuInstanceId))
        return found

    def close(self) -> None:
        events, self._events = self._events, None
        if events:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(events)
