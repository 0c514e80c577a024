"""DCGM's fields: their old and new names, and the reading and unit that each maps to.

The ids and names are those of `dcgm_fields.h`. DCGM 4.6 renamed many and kept the old names as aliases, and
dcgm-exporter prints whichever its counters file uses, so one page may mix them.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Field(NamedTuple):
    """One DCGM field. Its value divided by `divisor` is the `Reading` field that `metric` names."""

    id: int
    names: tuple[str, ...]  # the oldest first, which every version of DCGM takes
    metric: str
    divisor: float = 1


def _field(number: int, names: str, metric: str, divisor: float = 1) -> Field:
    return Field(number, tuple(f"DCGM_FI_{name}" for name in names.split()), metric, divisor)


# Of two fields for one metric, the first is the better.
FIELDS = (
    # In per cent under both names. It outlives a fault in the counters, but a MIG instance lacks it.
    _field(203, "DEV_GPU_UTIL DEV_GPU_UTIL_RATIO", "gpu_util", 100),
    _field(1001, "PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO", "gpu_util"),
    _field(1002, "PROF_SM_ACTIVE PROF_SM_UTIL_RATIO", "sm_active"),
    _field(1003, "PROF_SM_OCCUPANCY PROF_SM_OCCUPANCY_RATIO", "sm_occupancy"),
    _field(1004, "PROF_PIPE_TENSOR_ACTIVE PROF_TENSOR_UTIL_RATIO", "tensor_active"),
    _field(1005, "PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO", "dram_active"),
    _field(1006, "PROF_PIPE_FP64_ACTIVE PROF_FP64_UTIL_RATIO", "fp64_active"),
    _field(1007, "PROF_PIPE_FP32_ACTIVE PROF_FP32_UTIL_RATIO", "fp32_active"),
    _field(1008, "PROF_PIPE_FP16_ACTIVE PROF_FP16_UTIL_RATIO", "fp16_active"),
    _field(1009, "PROF_PCIE_TX_BYTES", "pcie_tx_mib_s", 2**20),
    _field(1010, "PROF_PCIE_RX_BYTES", "pcie_rx_mib_s", 2**20),
    _field(1011, "PROF_NVLINK_TX_BYTES", "nvlink_tx_mib_s", 2**20),
    _field(1012, "PROF_NVLINK_RX_BYTES", "nvlink_rx_mib_s", 2**20),
    _field(252, "DEV_FB_USED", "memory_used_mib"),
    _field(155, "DEV_POWER_USAGE DEV_BOARD_POWER_WATTS", "power_w"),
    _field(150, "DEV_GPU_TEMP DEV_GPU_TEMP_CELSIUS", "temperature_c"),
    _field(100, "DEV_SM_CLOCK", "sm_clock_mhz"),
)
BY_NAME = {name: field for field in FIELDS for name in field.names}
UTILISATION, GRAPHICS_ENGINE = FIELDS[:2]
# What warpwatch ranks on. The exporter's stock counters file has both commented out.
SM_FIELDS = {"DCGM_FI_PROF_SM_ACTIVE": "SM activity", "DCGM_FI_PROF_SM_OCCUPANCY": "SM occupancy"}


def to_metrics(values: Mapping[str, float], *, mig: bool = False) -> dict[str, float]:
    """Turn one GPU's values by DCGM's names into values by `Reading`'s, in its units. Other names are left out.

    So is a MIG instance's plain utilisation, which some versions give as 0 (dcgm-exporter issue 216).
    """
    return {
        field.metric: values[name] / field.divisor
        for name, field in reversed(BY_NAME.items())
        if name in values and not (mig and field is UTILISATION)
    }
