"""What a source of SM counters hands back, and the checks that keep impossible values out."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from ...core.dcgm import SM_FIELDS
from ...core.errors import WarpwatchError
from ...core.records import Cause, Health, Reading

Values = dict[str, float]  # keyed by `Reading`'s field names
FAULT_TICKS = 5  # ticks after which a fault is no passing one
BUSY_UTIL = 0.9  # from here on, counters that read 0 are dead
_ROUNDING = 0.01  # a fraction this far past its limit is the limit
_LIMITS = dict.fromkeys(Reading.__struct_fields__, 1.0) | {
    "power_w": 10_000.0,
    "memory_used_mib": 2.0**22,
    "ipc": 8.0,
    "pcie_tx_mib_s": 2.0**20,
    "pcie_rx_mib_s": 2.0**20,
    "nvlink_tx_mib_s": 2.0**24,
    "nvlink_rx_mib_s": 2.0**24,
    "temperature_c": 150.0,
    "sm_clock_mhz": 10_000.0,
}


class Refusal(Struct, frozen=True):
    """Why a source has no counters for a GPU, and what to do about it."""

    cause: Cause
    reason: str
    remedy: str = ""

    @property
    def detail(self) -> str:
        """The reason and the remedy as one line."""
        return str(WarpwatchError(self.reason, self.remedy))


class Condition(Struct):
    """One finding about a part of the GPU collector: a `Health` with its reason and remedy still apart."""

    collector: str
    state: Literal["ok", "no_data", "warning", "failed"]
    reason: str
    remedy: str = ""
    effect: str = ""  # what follows from the reason, for a reader who did not ask about this host
    duration_ms: float = 0.0

    @property
    def line(self) -> str:
        """The reason, its effect and the remedy as one line."""
        return str(
            WarpwatchError(f"{self.reason}, so {self.effect}" if self.effect else self.reason, self.remedy)
        )


def as_health(conditions: Iterable[Condition]) -> list[Health]:
    """Join the conditions of each part into one entry, which has the state of the first."""
    entries: dict[str, Health] = {}
    for one in conditions:
        if entry := entries.get(one.collector):
            entry.detail += f". {one.line}"
        else:
            entries[one.collector] = Health(
                collector=one.collector, state=one.state, detail=one.line, duration_ms=one.duration_ms
            )
    return list(entries.values())


STARTING = Refusal("starting", "starting")
PAUSED = Refusal("paused", "paused")
NO_SM_FIELDS = Refusal(
    "unsupported", "the exporter lacks SM counters", f"add {' and '.join(SM_FIELDS)} to its counters file"
)


class Mean:
    """Time-weighted means, each over the time that its own value was known."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._sums: dict[str, tuple[float, float]] = {}

    def add(self, values: Values, seconds: float) -> None:
        """Add values that held for `seconds`."""
        self.seconds += seconds
        for name, value in values.items():
            total, known_s = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = (total + value * seconds, known_s + seconds)

    def values(self) -> Values:
        """Return the means so far."""
        return {name: total / known_s for name, (total, known_s) in self._sums.items() if known_s}


def drop_impossible(values: Values) -> list[str]:
    """Remove what cannot be true, NaN and blank markers included, and return the names removed."""
    dropped = []
    for name in [name for name, value in values.items() if not 0 <= value <= _LIMITS[name]]:
        if 0 < values[name] <= _LIMITS[name] + _ROUNDING:
            values[name] = _LIMITS[name]
        else:
            dropped.append(name)
            del values[name]
    active, occupancy = values.get("sm_active"), values.get("sm_occupancy")
    if active is not None and occupancy is not None and occupancy > active:
        # Only an active SM holds warps.
        if occupancy <= active + _ROUNDING:
            values["sm_occupancy"] = active
        else:
            dropped.append("sm_occupancy")
    return dropped


def stuck_at_zero(counters: Values, gpu_util: float | None) -> bool:
    """Whether kernels run, yet no SM does. Even one thread keeps one SM of a few hundred active."""
    return counters.get("sm_active") == 0 and gpu_util is not None and gpu_util >= BUSY_UTIL
