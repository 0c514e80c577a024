"""Keeps impossible values from leaving the collector."""

from ...core.records import Reading
from .counters import Values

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
    """Kernels run, yet no SM does. Even one thread keeps one SM of a few hundred active."""
    return counters.get("sm_active") == 0 and gpu_util is not None and gpu_util >= 0.9
