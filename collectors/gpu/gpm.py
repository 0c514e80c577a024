"""SM counters from NVML's GPU performance monitoring, on Hopper and later."""

import ctypes
import struct
import time
from typing import Any

import pynvml

from .counters import STARTING, Refusal, Values
from .nvml import ABSENT, code, optional

SHORTEST_INTERVAL_S = 0.1  # NVML's own limit

# GPM's occupancy is per elapsed cycle, as `Reading` wants it.
METRICS = (
    (pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL, "gpu_util", 100),
    (pynvml.NVML_GPM_METRIC_SM_UTIL, "sm_active", 100),
    (pynvml.NVML_GPM_METRIC_SM_OCCUPANCY, "sm_occupancy", 100),
    (pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL, "tensor_active", 100),
    (pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL, "dram_active", 100),
    (pynvml.NVML_GPM_METRIC_FP64_UTIL, "fp64_active", 100),
    (pynvml.NVML_GPM_METRIC_FP32_UTIL, "fp32_active", 100),
    (pynvml.NVML_GPM_METRIC_FP16_UTIL, "fp16_active", 100),
    (pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, "pcie_tx_mib_s", 1),
    (pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC, "pcie_rx_mib_s", 1),
    (pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, "nvlink_tx_mib_s", 1),
    (pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, "nvlink_rx_mib_s", 1),
)
TOO_OLD = Refusal("unsupported", "needs Hopper or later")
NOT_OFFERED = Refusal("unsupported", "this driver or virtual machine does not offer it")

# The rows are written and read in bulk, since each field access through pynvml runs Python code.
_ROW = struct.Struct(f"Iid{ctypes.sizeof(pynvml.c_nvmlGpmMetric_t) - 16}x")
_UNANSWERED = b"".join(_ROW.pack(metric, pynvml.NVML_ERROR_UNKNOWN, 0) for metric, _, _ in METRICS)


class Gpm:
    """Reads one GPU's or MIG instance's counters, as the difference between two samples."""

    def __init__(self, card: Any, instance: int | None) -> None:
        self._card, self._instance = card, instance
        self._samples: list[Any] = []
        self._sampled_at: float | None = None
        self._latest: Values | Refusal = STARTING
        self._query: Any = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(METRICS))
        self._rows = memoryview(self._query.metrics).cast("B")[: len(_UNANSWERED)]

    def read(self) -> Values | Refusal:
        """Return the means since the last call, or why there are none."""
        if self._sampled_at is None or time.monotonic() - self._sampled_at >= SHORTEST_INTERVAL_S:
            try:
                self._latest = self._advance()
            except pynvml.NVMLError as error:
                self.close()
                return _refusal(error)
        return self._latest

    def close(self) -> None:
        """Free the samples. The next `read` opens a new interval."""
        self._sampled_at = None
        while self._samples:
            optional(pynvml.nvmlGpmSampleFree, self._samples.pop())

    def _advance(self) -> Values | Refusal:
        while len(self._samples) < 2:
            self._samples.append(pynvml.nvmlGpmSampleAlloc())
        self._samples.reverse()
        older, newer = self._samples
        if self._instance is None:
            pynvml.nvmlGpmSampleGet(self._card, newer)
        else:
            pynvml.nvmlGpmMigSampleGet(self._card, self._instance, newer)
        first, self._sampled_at = self._sampled_at is None, time.monotonic()
        if first:
            return STARTING
        self._query.sample1, self._query.sample2 = older, newer
        self._rows[:] = _UNANSWERED
        pynvml.nvmlGpmMetricsGet(self._query)
        rows = zip(METRICS, _ROW.iter_unpack(self._rows), strict=True)
        values = {name: value / scale for (_, name, scale), (_, code, value) in rows if not code}
        return values if "sm_active" in values else Refusal("unsupported", "the driver gives no SM metrics")


def _refusal(error: pynvml.NVMLError) -> Refusal:
    if code(error) == pynvml.NVML_ERROR_NO_PERMISSION:
        return Refusal("no_permission", "the driver refused", "run as root or with CAP_SYS_ADMIN")
    if code(error) in ABSENT:
        return NOT_OFFERED
    return Refusal("gpu_error", f"the driver answered: {error}")
