"""Runs the calibration kernels on the first visible GPU. Each request on stdin gets one line of JSON."""

import ctypes
import select
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from cuda.bindings import driver  # pyright: ignore[reportAttributeAccessIssue] (compiled, with no stubs)

from .cases import FULL_BLOCK, WARP, Case, Geometry, full
from .launcher import KernelRequest

BUFFER_BYTES = 1 << 30  # far larger than any L2 cache
STEADY_PERIOD_S = 0.05  # long, so that the gaps between launches vanish
DUTY_PERIOD_S = 0.01  # short, so that any window holds many periods
TRACED_KERNEL_NS = 1_000_000


def checked(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a CUDA driver function, and return its output or raise `RuntimeError`."""
    returned = function(*arguments)
    if returned[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__} gave {returned[0].name}")
    return returned[-1]


class Kernels:
    """The calibration kernels, loaded on the GPU."""

    def __init__(self) -> None:
        checked(driver.cuInit, 0)
        self._device = checked(driver.cuDeviceGet, 0)
        checked(driver.cuCtxSetCurrent, checked(driver.cuDevicePrimaryCtxRetain, self._device))
        self.geometry = Geometry(
            self._attribute("MULTIPROCESSOR_COUNT"), self._attribute("MAX_THREADS_PER_MULTIPROCESSOR") // WARP
        )
        module = checked(
            driver.cuModuleLoadData, Path(__file__).with_name("kernels.ptx").read_bytes() + b"\0"
        )
        self._spin, self._multiply, self._copy = (
            checked(driver.cuModuleGetFunction, module, name) for name in (b"spin", b"multiply", b"copy")
        )
        self._all_shared = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        most_shared = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute, self._spin, most_shared, self._all_shared)
        self._buffer = int(checked(driver.cuMemAlloc, BUFFER_BYTES))

    def hold(self, case: Case, started: Callable[[], None]) -> None:
        """Keep launching a case until the next request arrives."""
        if not case.sms:
            return started()
        shared = self._all_shared if case.blocks_per_sm == 1 else 0
        fit = checked(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor, self._spin, case.threads, shared)
        if fit != case.blocks_per_sm:
            raise RuntimeError(f"an SM holds {fit} blocks of this case, not {case.blocks_per_sm}")
        period = STEADY_PERIOD_S if case.duty == 1 else DUTY_PERIOD_S
        busy_ns = round(period * case.duty * 1e9)
        launch = _launch(self._spin, case.sms * case.blocks_per_sm, case.threads, shared, busy_ns)
        started()
        due = time.monotonic()
        while not select.select([sys.stdin], [], [], max(0.0, due - time.monotonic()))[0]:
            launch()
            checked(driver.cuCtxSynchronize)
            due += period
        return None

    def launches_per_s(self, load: str, seconds: float) -> float:
        """Run a load for `seconds`, and return its rate."""
        blocks = self.geometry.sm_count * full(self.geometry).blocks_per_sm
        launch, batch = {
            "compute": (_launch(self._multiply, blocks, FULL_BLOCK, 0, self._buffer, 40_000), 4),
            "memory": (_launch(self._copy, blocks, FULL_BLOCK, 0, self._buffer, BUFFER_BYTES // 2), 8),
            "launch": (_launch(self._spin, 1, 1, 0, 0), 500),
        }[load]

        def rate(for_s: float) -> float:
            began, count = time.perf_counter(), 0
            while not count or time.perf_counter() - began < for_s:
                for _ in range(batch):
                    launch()
                checked(driver.cuCtxSynchronize)
                count += batch
            return count / (time.perf_counter() - began)

        rate(seconds / 5)  # lets the clocks settle
        return rate(seconds * 4 / 5)

    def trace(self, launches: int) -> int:
        """Launch this many kernels under CUPTI's tracing, and return how many it recorded."""
        from .kernel_records import count_kernel_records  # late, since only this needs cupti-python

        launch = _launch(self._spin, 1, 1, 0, TRACED_KERNEL_NS)

        def work() -> None:
            for _ in range(launches):
                launch()
            checked(driver.cuCtxSynchronize)

        return count_kernel_records(work)

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(driver.cuDeviceGetAttribute, attribute, self._device)


def _launch(kernel: Any, blocks: int, threads: int, shared: int, *words: int) -> Callable[[], Any]:
    parameters = (words, (ctypes.c_uint64,) * len(words))
    return lambda: checked(
        driver.cuLaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, shared, 0, parameters, 0
    )


def _say(answer: object) -> None:
    print(msgspec.json.encode(answer).decode(), flush=True)


def main() -> None:
    """Answer requests until stdin closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends with its input
    try:
        kernels = Kernels()
    except RuntimeError as error:
        return _say(str(error))
    _say(kernels.geometry)
    for line in sys.stdin.buffer:
        request = msgspec.json.decode(line, type=KernelRequest)
        try:
            if request.case:
                kernels.hold(request.case, lambda: _say(0.0))
            elif request.traced:
                _say(kernels.trace(request.traced))
            else:
                _say(kernels.launches_per_s(request.load, request.seconds))
        except RuntimeError as error:
            _say(str(error))
    return None


if __name__ == "__main__":
    main()
