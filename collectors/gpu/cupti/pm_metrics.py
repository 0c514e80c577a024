"""Which counters PM sampling asks for, and how they become readings."""

from collections.abc import Sequence

from ..counters import Values

_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
_CYCLES = {"sm__cycles_elapsed.avg": "elapsed", "sm__cycles_active.avg": "active"}
_CORE = _CYCLES | {"sm__warps_active.avg": "warps"}
_REALTIME = _CYCLES | {"sm__warps_active_realtime.avg": "warps"}
_INSTRUCTIONS = {"sm__inst_executed.avg": "instructions"}
_TENSOR = {f"sm__pipe_tensor_cycles_active{_OF_PEAK}": "tensor_active"}
_DRAM = {f"dram__{way}_throughput{_OF_PEAK}": "dram_active" for way in ("read", "write")}

# Best first. Each maps CUPTI's metric names to what they count.
SETS = {
    "plain_ipc": _CORE
    | _INSTRUCTIONS
    | {f"sm__pipe_tensor_cycles_active_realtime{_OF_PEAK}": "tensor_active"}
    | _DRAM,
    "realtime_ipc": _REALTIME | {"sm__inst_executed_realtime.avg": "instructions"} | _TENSOR | _DRAM,
    "plain": _CORE | _TENSOR | _DRAM,
    "turing": _CORE | _INSTRUCTIONS | {name.replace("dram", "dramc"): kind for name, kind in _DRAM.items()},
    "core": _CORE,
    "realtime_core": _REALTIME,
}


def to_values(metric_set: str, numbers: Sequence[float], max_warps: int) -> Values:
    """Turn one sample's numbers into values per elapsed cycle. Empty if no cycle elapsed."""
    counts: Values = {}
    for kind, number in zip(SETS[metric_set].values(), numbers, strict=True):
        counts[kind] = counts.get(kind, 0.0) + number
    elapsed = counts["elapsed"]
    if not elapsed > 0:
        return {}
    values = {"sm_active": counts["active"] / elapsed, "sm_occupancy": counts["warps"] / elapsed / max_warps}
    if "instructions" in counts:
        values["ipc"] = counts["instructions"] / elapsed
    return values | {name: counts[name] / 100 for name in ("tensor_active", "dram_active") if name in counts}
