import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.figures.metrics import BY_NAME, NAMES
from warpwatch.core.figures.states import hardware_of, judge_row, state_of

MINUTE_US = 60_000_000
H100 = "NVIDIA H100 80GB HBM3"
WAITING = {"gpu_util": 1, "sm_active": 0.182, "tensor_active": 0, "dram_active": 0.00001, "power_w": 127}


def sums(**means):
    return [
        None if means.get(name) is None else round(means[name] * MINUTE_US * BY_NAME[name].scale)
        for name in NAMES
    ]


def state(model=H100, sharing="whole", **means):
    return state_of(MINUTE_US, sums(**means), hardware_of(model, sharing))


# Published means of real runs on H100, in per cent: utilisation, SM, tensor, DRAM, then watts.
@pytest.mark.parametrize(
    ("counters", "watts", "expected"),
    [
        ((0, 0, 0, 0.001), 120, "unused"),
        ((100, 18.2, 0, 0.001), 127, "hung"),
        ((100, 0.65, None, None), 220, "underfed"),
        ((14, 9, 6, 4), 186, "underfed"),
        ((27, 18, 0.6, 19), 203, "underfed"),
        ((69, 24, 4, 15), 207, "underfed"),
        ((99, 45, 11, 32), 418, "underfed"),
        ((85, 64, 19, 32), 547, "working"),
        ((96, 64, 3, 65), 434, "working"),
        ((100, 90, 1.5, 19), 577, "working"),
        ((97, 87, 86, 29), 694, "working"),
        ((0, 0, 0, 0), 520, "unknown"),
        ((100, 0, 0, 0), 520, "unknown"),
        ((None, None, 50, 50), 300, "unknown"),
        ((100, None, 0, 0), 127, "hung"),
        ((50, None, None, None), None, "working"),
        ((1, 0.5, 0, 0), 100, "underfed"),
        ((60, 30, 40, 0), 300, "working"),
    ],
)
def test_real_runs_and_the_edges_of_each_state(counters, watts, expected):
    names = "gpu_util", "sm_active", "tensor_active", "dram_active"
    means = {
        name: None if value is None else value / 100 for name, value in zip(names, counters, strict=True)
    }
    assert state(**means, power_w=watts) == expected


@pytest.mark.parametrize(
    "busy",
    [{"fp64_active": 0.3}, {"nvlink_rx_mib_s": 6, "pcie_tx_mib_s": 6}, {"power_w": 300}, {"gpu_util": 0.8}],
)
def test_work_that_touches_no_memory_is_not_hung(busy):
    assert state(**WAITING, pcie_rx_mib_s=0.6) == "hung"
    assert state(**WAITING | busy) == "underfed"


def test_a_slice_has_no_power_tests_and_a_shared_gpu_never_hangs():
    assert (
        state(sharing="slice", gpu_util=0, power_w=600)
        == state(model="?", gpu_util=0, power_w=600)
        == "unused"
    )
    assert state(sharing="slice", **WAITING | {"power_w": 600}) == "hung"
    assert state(sharing="shared", **WAITING) == "underfed"


def test_flop_util_follows_the_clock_up_to_the_rated_one():
    for clock_mhz, expected in ((915, 0.3), (1980, 0.6)):
        judged = judge_row(
            MINUTE_US, sums(tensor_active=0.6, sm_clock_mhz=clock_mhz), hardware_of(H100, "whole")
        )
        assert judged.flop_us / judged.flop_known_us == pytest.approx(expected)
    assert not judge_row(MINUTE_US, sums(tensor_active=0.6), hardware_of(H100, "whole")).flop_known_us


@given(st.floats(0.01, 1))
def test_the_estimate_has_no_cliff(efficiency):
    judged = judge_row(MINUTE_US, sums(sm_active=efficiency), hardware_of(H100, "whole"))
    assert judged.known_us == MINUTE_US
    assert judged.spare_us / MINUTE_US == pytest.approx(max(0, 1 - efficiency / 0.5), abs=2e-6)
