"""Counts the kernel records that CUPTI's activity API gives this process, as it gives them to torch.profiler."""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_size_t, c_uint32, c_void_p
from functools import cache

from cupti import cupti

from ...collectors.gpu.cupti import pm_library, pm_process
from ...collectors.gpu.nvml import driver_version

_BUFFER_BYTES = 1 << 20


class _Recorder:
    """Lends CUPTI buffers and counts what comes back in them. CUPTI keeps its callbacks for good."""

    def __init__(self) -> None:
        self.count = 0
        self._buffers: list[ctypes.Array] = []
        self._lend = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(
            self._on_request
        )
        self._take = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(self._on_complete)
        pm_library.call_c("activity_register_callbacks", self._lend, self._take)

    def _on_request(self, buffer: ctypes.Array, size: ctypes.Array, most_records: ctypes.Array) -> None:
        self._buffers.append(ctypes.create_string_buffer(_BUFFER_BYTES))
        buffer[0], size[0], most_records[0] = ctypes.addressof(self._buffers[-1]), _BUFFER_BYTES, 0

    def _on_complete(self, _context: int, _stream: int, buffer: int, _size: int, filled: int) -> None:
        record = POINTER(c_uint32)()  # each starts with its kind
        try:
            while True:
                pm_library.call_c(
                    "activity_get_next_record", c_void_p(buffer), c_size_t(filled), ctypes.byref(record)
                )
                self.count += record[0] == cupti.ActivityKind.CONCURRENT_KERNEL
        except cupti.cuptiError:  # how it says that there are no more
            return


@cache
def _recorder() -> _Recorder:
    release = driver_version()
    if not (found := pm_process.libraries(release)):
        raise RuntimeError(pm_process.no_library(release).detail)
    pm_library.load(found[0])
    return _Recorder()


def count_kernel_records(work: Callable[[], object]) -> int:
    """Trace `work`, which launches kernels and waits for them, and return how many were recorded."""
    kind = int(cupti.ActivityKind.CONCURRENT_KERNEL)
    try:
        recorder = _recorder()
        recorder.count = 0
        pm_library.call_c("activity_enable", kind)
        try:
            work()
        finally:
            pm_library.call_c("activity_disable", kind)
            pm_library.call_c("activity_flush_all", int(cupti.ActivityFlag.FLUSH_FORCED))
    except (cupti.cuptiError, OSError) as error:
        raise RuntimeError(f"tracing gave {error}") from error
    return recorder.count
