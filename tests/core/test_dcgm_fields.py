"""The table of DCGM's fields, against the names and units in `dcgm_fields.h`."""

import pytest

from warpwatch.core.dcgm import FIELDS, to_metrics
from warpwatch.core.records import Reading


@pytest.mark.parametrize(
    ("names", "value", "expected"),
    [
        ("DEV_GPU_UTIL DEV_GPU_UTIL_RATIO", 87, {"gpu_util": 0.87}),
        ("PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO", 0.4, {"gpu_util": 0.4}),
        ("PROF_SM_ACTIVE PROF_SM_UTIL_RATIO", 0.3, {"sm_active": 0.3}),
        ("PROF_SM_OCCUPANCY PROF_SM_OCCUPANCY_RATIO", 0.2, {"sm_occupancy": 0.2}),
        ("PROF_PIPE_TENSOR_ACTIVE PROF_TENSOR_UTIL_RATIO", 0.5, {"tensor_active": 0.5}),
        ("PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO", 0.6, {"dram_active": 0.6}),
        ("PROF_PIPE_FP32_ACTIVE PROF_FP32_UTIL_RATIO", 0.1, {"fp32_active": 0.1}),
        ("PROF_NVLINK_RX_BYTES", 3 * 2**20, {"nvlink_rx_mib_s": 3}),
        ("DEV_FB_USED", 30994, {"memory_used_mib": 30994}),
        ("DEV_POWER_USAGE DEV_BOARD_POWER_WATTS", 245.5, {"power_w": 245.5}),
        ("DEV_FB_USED_RATIO DEV_MEM_COPY_UTIL", 1, {}),
    ],
)
def test_old_and_new_names_give_the_same_reading(names, value, expected):
    for name in names.split():
        assert to_metrics({f"DCGM_FI_{name}": value}) == expected


def test_utilisation_wins_over_the_graphics_engine():
    both = {"DCGM_FI_DEV_GPU_UTIL_RATIO": 100, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 0}
    assert to_metrics(both) == {"gpu_util": 1}


def test_every_field_is_a_reading():
    assert {field.metric for field in FIELDS} <= set(Reading.__struct_fields__)
