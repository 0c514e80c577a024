import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from warpwatch.diagnostics.calibration.cases import Figures, Geometry, cases
from warpwatch.diagnostics.selftest.verdict import Accuracy, Report, Run, compare_runs, wrong_figures

H100 = Geometry(132, 64)
EXPECTED = {case.name: case.expected(H100) for case in cases(H100)}


def test_the_right_answers_on_an_h100():
    assert {name: astuple(figures) for name, figures in EXPECTED.items()} == {
        "idle": (0, 0, None, 0),
        "one thread": (1, 1 / 132, 1 / 64, 1 / 132),
        "one warp on every SM": (1, 1, 1 / 64, 1),
        "half the SMs": (1, 0.5, 0.25, 8),
        "full occupancy": (1, 1, 1, 64),
        "full at 50% duty": (0.5, 0.5, 1, 32),
    }


@given(st.integers(2, 300), st.sampled_from([32, 48, 64]))
def test_on_any_gpu_a_right_reading_passes_and_any_other_cases_fails(sm_count, max_warps):
    gpu = Geometry(sm_count, max_warps)
    expected = [case.expected(gpu) for case in cases(gpu)]
    assert expected[4] == Figures(1, 1, 1, max_warps)
    for right in expected[1:]:
        assert [read for read in expected if not wrong_figures(right, read, max_warps)] == [right]


@pytest.mark.parametrize(
    ("changes", "wrong"),
    [
        ({"sm_efficiency": 0.519, "achieved_occupancy": 0.231, "active_warps": 9.27}, []),
        ({"sm_efficiency": 0.521}, ["sm_efficiency"]),
        ({"active_warps": 6.7}, ["active_warps"]),
        ({"achieved_occupancy": None, "active_warps": math.nan}, ["achieved_occupancy", "active_warps"]),
    ],
)
def test_the_limit_is_two_points_of_full_scale(changes, wrong):
    right = EXPECTED["half the SMs"]
    assert wrong_figures(right, replace(right, **changes), 64) == wrong


def test_one_warp_may_round_to_zero_but_its_sm_may_not():
    right = EXPECTED["one thread"]
    assert wrong_figures(right, Figures.of(1, 1 / 132, 0, 64), 64) == []
    assert "sm_efficiency" in wrong_figures(right, Figures.of(1, 0, 0, 64), 64)


def test_plain_nvml_is_judged_on_utilisation_alone():
    right = EXPECTED["one thread"]
    assert wrong_figures(right, Figures(0.97), 64, counters=False) == []
    assert wrong_figures(right, Figures(0.5), 64, counters=False) == ["gpu_util"]


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [
        ([999, 1001, 997, 900], "pass"),
        ([990, 992, 991, 993], "fail"),
        ([990, 980, 1001, 985], "inconclusive"),
    ],
)
def test_slowdown_is_the_median_of_pairs(rates, verdict):
    assert compare_runs("gpm", "launch", [Run(1000)] * 4, list(map(Run, rates))).verdict == verdict


def test_a_report_passes_only_with_counters_both_read_and_timed():
    right = EXPECTED["idle"]
    report = Report()
    for source in ("nvml", "gpm"):
        report.accuracy.append(Accuracy(source=source, case="idle", expected=right, measured=right, wrong=[]))
        report.conclude()
        assert not report.passed
    report.overhead.append(compare_runs("gpm", "launch", [Run(1)], [Run(1)]))
    report.conclude()
    assert report.passed
