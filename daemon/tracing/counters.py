"""Samples a job's GPUs during its trace, unless that has been seen to cost the trace its kernels.

PM sampling beside Kineto has silenced all kernel records on an H100 with CUPTI 12.8, and works on others.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean

from ...collectors.gpu.monitor import GpuMonitor

INTERVAL_S = 0.001
BUSY_SM_EFFICIENCY = 0.005  # one SM of the largest GPUs
BUSY_UTILISATION = 0.5

Series = Mapping[str, Sequence[tuple[int, float, float]]]  # by UUID: time, SM efficiency, active warps

_KERNEL = re.compile(rb'"cat": ?"kernel"')
_NO_KERNELS = (
    "the GPU was busy, yet torch recorded no kernel, so this trace's GPU figures are not to be trusted"
)


class CounterTracks:
    """The counters of one capture. `gpus` are the job's own, and `utilisation` is their recent mean.

    `without_counters` outlasts the capture: the GPUs whose traces go without them.
    """

    def __init__(
        self, monitor: GpuMonitor, gpus: list[str], utilisation: float | None, without_counters: set[str]
    ) -> None:
        self._monitor, self._gpus, self._utilisation = monitor, gpus, utilisation
        self._without_counters = without_counters
        self._withheld = not without_counters.isdisjoint(gpus)
        self._has_kernels = False

    @contextmanager
    def sampling(self) -> Iterator[Series]:
        """Sample while the block runs. The series are complete on exit."""
        if self._withheld:
            with self._monitor.without_sampling(self._gpus):
                yield {}
        elif self._gpus:
            with self._monitor.fast_samples(self._gpus, INTERVAL_S) as series:
                yield series
        else:
            yield {}

    def looking_for_kernels(self, trace: Iterator[bytes]) -> Iterator[bytes]:
        """Pass Kineto's file on, and note whether it has a kernel."""
        tail = b""
        for chunk in trace:
            if self._gpus and not self._has_kernels:
                text = tail + chunk
                self._has_kernels, tail = bool(_KERNEL.search(text)), text[-len(_KERNEL.pattern) :]
            yield chunk

    def judge(self, series: Series, start_ns: int, end_ns: int) -> list[str]:
        """Decide on the counters of these GPUs' next trace, and return the notes for this one."""
        if self._has_kernels:
            hidden = (
                "this trace has no counter tracks, since an earlier one of this GPU had them and no kernels"
            )
            return [hidden] if self._withheld else []
        during = [
            [value for at, value, _ in points if start_ns <= at <= end_ns] for points in series.values()
        ]
        if means := [fmean(values) for values in during if values]:
            if max(means) < BUSY_SM_EFFICIENCY:
                return []
            self._without_counters.update(self._gpus)
            return [f"{_NO_KERNELS}. Sampling its counters can cause that, so its next trace will go without"]
        if (self._utilisation or 0) < BUSY_UTILISATION:
            return []
        self._without_counters.difference_update(self._gpus)
        return [
            "the GPU has lately been busy, yet torch recorded no kernel. The job paused, one kernel outlasted "
            "the trace, or another tool in the job holds CUPTI"
        ]
