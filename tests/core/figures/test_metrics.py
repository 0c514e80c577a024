import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.answers.usage import figures
from warpwatch.core.figures.metrics import METRICS, NAMES, RANKED, US_PER_HOUR, Totals, fold, values_of
from warpwatch.core.records import JobLoad, Reading


def totals_of(*samples):
    """Each sample is (hours, max warps, metrics)."""
    totals = Totals()
    for hours, max_warps, metrics in samples:
        for _, gpu_us, sums, _ in fold(
            [0], [hours * US_PER_HOUR], [tuple(metrics.get(name) for name in NAMES[:RANKED])]
        ):
            totals.add(gpu_us, [*sums, *[None] * (RANKED - len(sums))], max_warps)
    return totals


def test_figures_weigh_by_time_and_never_average_averages():
    answer = figures(
        totals_of(
            (1, 64, {"sm_active": 0.1, "sm_occupancy": 0.1}), (3, 48, {"sm_active": 0.9, "sm_occupancy": 0.3})
        )
    )
    assert answer["sm_efficiency"] == pytest.approx(0.7)
    assert answer["warp_fill"] == pytest.approx(0.25)
    assert answer["active_warps"] == pytest.approx((6.4 + 3 * 14.4) / 4)
    assert answer["achieved_occupancy"] == pytest.approx(1.0 / 2.8)
    assert answer["idle_gpu_hours"] == pytest.approx(1.2)


def test_unknown_lowers_coverage_and_not_the_mean():
    answer = figures(totals_of((1, 64, {"sm_active": 0.8, "sm_occupancy": 0.4}), (3, 64, {"gpu_util": 1.0})))
    assert (answer["gpu_hours"], answer["coverage"]) == (4, 0.25)
    assert answer["sm_efficiency"] == pytest.approx(0.8)
    assert answer["idle_gpu_hours"] == pytest.approx(0.2)
    assert answer["tensor_active"] is None


def test_achieved_occupancy_uses_only_time_with_both_counters():
    totals = totals_of((1, 64, {"sm_active": 0.5, "sm_occupancy": 0.25}), (1, 64, {"sm_active": 1.0}))
    assert totals.achieved_occupancy == pytest.approx(0.5)
    assert totals_of((1, 64, {"sm_active": 0.0, "sm_occupancy": 0.0})).achieved_occupancy is None


@pytest.mark.parametrize(
    ("verdict", "metrics"),
    [
        ("idle", {"gpu_util": 0.0, "sm_active": 0.0, "sm_occupancy": 0.0}),
        ("idle", {"gpu_util": 0.01}),
        ("underfed", {"gpu_util": 1.0, "sm_active": 1 / 132, "sm_occupancy": 1 / 132 / 64}),
        ("underfed", {"gpu_util": 0.1}),
        ("underfed", {"sm_active": 0.4, "sm_occupancy": 0.3}),
        (
            "low_occupancy",
            {"sm_active": 0.83, "sm_occupancy": 0.09, "tensor_active": 0.3, "dram_active": 0.48},
        ),
        ("saturated", {"sm_active": 0.95, "sm_occupancy": 0.1, "tensor_active": 0.7}),
        ("saturated", {"sm_active": 0.95, "sm_occupancy": 0.1, "dram_active": 0.8}),
        ("healthy", {"sm_active": 0.9, "sm_occupancy": 0.125}),
        ("unmeasured", {"gpu_util": 0.9}),
        ("unmeasured", {}),
    ],
)
def test_verdicts(verdict, metrics):
    assert figures(totals_of((1, 64, metrics)))["verdict"] == verdict


fraction = st.none() | st.floats(0, 1)


@given(
    st.lists(st.tuples(st.integers(1, 10**7), st.tuples(*[fraction] * 5, st.none())), min_size=1, max_size=30)
)
def test_folding_keeps_all_time_and_each_metrics_own_mean(samples):
    totals = Totals()
    for _, gpu_us, sums, _ in fold([n // 7 for n in range(len(samples))], *zip(*samples, strict=True)):
        assert all(value is None or value <= gpu_us for value in sums)
        totals.add(gpu_us, [*sums, *[None] * (RANKED - len(sums))], 64)
    assert totals.gpu_us == sum(weight for weight, _ in samples)
    for index in range(5):
        known = [(weight, values[index]) for weight, values in samples if values[index] is not None]
        assert totals.measured_us[index] == sum(weight for weight, _ in known)
        assert totals.sums[index] == pytest.approx(
            sum(weight * value for weight, value in known), abs=len(samples)
        )


def test_rounding_never_moves_a_steady_value_across_its_threshold():
    totals = Totals()
    totals.add(19_999_993, [None, 9_999_996, 2_499_999, None, None, None], 64)
    assert (totals.warp_fill_bound, figures(totals)["verdict"]) == (0.125, "healthy")


def test_released_metrics_keep_their_ids():
    released = """gpu_util sm_active sm_occupancy tensor_active dram_active power_w memory_used_mib fp64_active
        fp32_active fp16_active ipc pcie_tx_mib_s pcie_rx_mib_s nvlink_tx_mib_s nvlink_rx_mib_s temperature_c
        sm_clock_mhz throttled read_mib_s write_mib_s disk_read_mib_s disk_write_mib_s cpu_cores cpu_saturation
        io_pressure network_fs io_wait worker_busy"""
    assert " ".join(NAMES).startswith(" ".join(released.split()))
    assert [metric.id for metric in METRICS] == list(range(min(len(METRICS), 63)))
    assert values_of(Reading.__struct_fields__, JobLoad.__struct_fields__) == NAMES
    assert len(NAMES) == len(Reading.__struct_fields__ + JobLoad.__struct_fields__)
