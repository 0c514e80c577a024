"""Reads what plain NVML has for every GPU: memory, utilisation, power, clocks and Xid errors."""

import ctypes
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import pynvml

from .counters import Values

ABSENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_FATAL = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_UNINITIALIZED)
_SHORTEST_ENERGY_INTERVAL_S = 0.5  # the counter moves in steps of up to 100 ms
_THROTTLES = {
    0x02: "application_clocks",
    0x04: "power_cap",
    0x08: "hardware_slowdown",
    0x10: "sync_boost",
    0x60: "thermal",
    0x80: "power_brake",
}
_POWER_OR_HEAT = 0xEC
_CLOCK_EVENTS = (
    pynvml.nvmlDeviceGetCurrentClocksEventReasons,
    pynvml.nvmlDeviceGetCurrentClocksThrottleReasons,
)
_TEMPERATURE = (pynvml.nvmlDeviceGetTemperature, pynvml.nvmlDeviceGetTemperatureV)
_MOST_PER_TICK = 32
_SUPERCHIPS = re.compile(r"\bG[HB]\d00\b")
NO_INSTANCE = 0xFFFFFFFF


def code(error: pynvml.NVMLError) -> int:
    """Return an error's `NVML_ERROR_*` number."""
    return vars(error)["value"]


def optional(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call an NVML function, and return None if it fails. Only a lost GPU or a closed library raises."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if code(error) in _FATAL:
            raise
        return None
    except UnicodeDecodeError:  # some drivers garble the model's name
        return None


def offered(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call an NVML function, and return None if this driver or GPU lacks it. Any other failure raises."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if code(error) in ABSENT:
            return None
        raise


def first_answer(functions: tuple[Callable[..., Any], ...], *arguments: Any) -> Any:
    """Try each version of a function in turn, and return the first answer."""
    for function in functions:
        if (answer := optional(function, *arguments)) is not None:
            return answer
    return None


@contextmanager
def _opened() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def driver_version() -> str:
    """Return the driver's version, or "" without a working driver."""
    with suppress(pynvml.NVMLError), _opened():
        return pynvml.nvmlSystemGetDriverVersion()
    return ""


def keeps_freed_memory(index: int) -> bool:
    """Whether a card is a NUMA node, as a GH200 is. Its pages then stay in use after their process (`nvml.h`)."""
    with suppress(pynvml.NVMLError), _opened():
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        try:
            pynvml.nvmlDeviceGetNumaNodeId(handle)
        except pynvml.NVMLError as error:
            too_old = code(error) == pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
            return too_old and bool(_SUPERCHIPS.search(optional(pynvml.nvmlDeviceGetName, handle) or ""))
        return True
    return False


def is_older(release: str, *numbers: int) -> bool:
    """Whether a driver's version, such as "535.104.05", is known and before the one with these numbers."""
    return () < tuple(map(int, re.findall(r"\d+", release))) < numbers


def memory(handle: Any) -> Values:
    """Read the memory in use, if the GPU says."""
    # The first version also counts what the driver reserves for itself.
    info = optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    info = info or optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return {"memory_used_mib": info.used / 2**20} if info else {}


def utilization(handle: Any) -> Values:
    """Read the share of time with any kernel running, if the GPU says."""
    rates = optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
    return {"gpu_util": rates.gpu / 100} if rates else {}


class Board:
    """Power, heat and clocks, which belong to the whole card."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.top_clock_mhz: int | None = optional(
            pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM
        )
        self._energy: Any = None
        self._energy_at = 0.0

    def read(self) -> tuple[Values, tuple[str, ...]]:
        """Read the values, and the reasons that the clocks are held down."""
        handle = self._handle
        events = first_answer(_CLOCK_EVENTS, handle)
        values = {
            "power_w": self._power(),
            "temperature_c": first_answer(_TEMPERATURE, handle, pynvml.NVML_TEMPERATURE_GPU),
            "sm_clock_mhz": optional(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
            "throttled": None if events is None else float(events & _POWER_OR_HEAT > 0),
        }
        known = {name: value for name, value in values.items() if value is not None}
        return known, _throttle_reasons((events or 0) & 0xFF)

    def _power(self) -> float | None:
        """Read the power, from the energy counter where there is one, so that short peaks count too."""
        before, before_at = self._energy, self._energy_at
        self._energy = optional(pynvml.nvmlDeviceGetTotalEnergyConsumption, self._handle)
        self._energy_at = time.monotonic()
        seconds = self._energy_at - before_at
        # No GPU draws nothing, so a counter that stands still is broken.
        if before and self._energy not in (None, before) and seconds >= _SHORTEST_ENERGY_INTERVAL_S:
            return (self._energy - before) / seconds / 1000  # a fall is negative, and is dropped
        milliwatts = optional(pynvml.nvmlDeviceGetPowerUsage, self._handle)
        return None if milliwatts is None else milliwatts / 1000


@cache
def _throttle_reasons(events: int) -> tuple[str, ...]:
    return tuple(name for bits, name in _THROTTLES.items() if events & bits)


XidInboxes = dict[int | None, deque[tuple[int, int]]]  # by the address in a card's handle


class Xids:
    """Listens for the Xid errors that the driver reports for one card.

    An event names its device. One that arrives here for another card goes to that card's inbox.
    """

    def __init__(self, handle: Any, inboxes: XidInboxes) -> None:
        self._inboxes = inboxes
        self._inbox = inboxes.setdefault(_address(handle), deque(maxlen=_MOST_PER_TICK))
        self._events = optional(pynvml.nvmlEventSetCreate)
        try:
            if self._events:
                pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
        except pynvml.NVMLError:
            self.close()

    def read(self) -> list[tuple[int, int]]:
        """Return each new Xid, with the MIG instance that it came from."""
        with suppress(pynvml.NVMLError):  # a quiet GPU answers with a timeout
            for _ in range(_MOST_PER_TICK if self._events else 0):
                event: Any = pynvml.nvmlEventSetWait_v2(self._events, 0)
                inbox = self._inboxes.get(_address(event.device), self._inbox)
                inbox.append((event.eventData, event.gpuInstanceId))
        return [self._inbox.popleft() for _ in range(len(self._inbox))]

    def close(self) -> None:
        events, self._events = self._events, None
        if events:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(events)


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
