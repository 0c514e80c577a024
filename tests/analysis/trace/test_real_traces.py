import json

import pytest

from warpwatch.analysis.trace import analyze

TIMES = ("span_us", "busy_us", "idle_us", "compute_us", "kernel_sum_us")
COUNTS = ("kernel_count", "memcpy_count", "memset_count", "comm_kernel_count")


def test_the_corpus(corpus):
    for name, expected in json.loads((corpus / "traces/expected.json").read_text())["traces"].items():
        report, labels = analyze(corpus / "traces" / name), expected["labels"]
        found = {finding.pattern for finding in report.findings}
        assert set(labels["must"]) <= found and not found & set(labels["must_not"]), name
        assert report.traces[0].events == expected["meta"]["events"], name
        assert [str(gpu.device) for gpu in report.devices] == list(expected["devices"]), name
        for gpu in report.devices:
            check_gpu(gpu, expected["devices"][str(gpu.device)])


def check_gpu(gpu, exact):
    features, tolerance = exact["features"], exact["span_us"] * 1e-4
    assert [getattr(gpu, key) for key in COUNTS] == [exact[key] for key in COUNTS]
    assert [getattr(gpu, key) for key in TIMES] == pytest.approx([exact[key] for key in TIMES], abs=tolerance)
    assert [(k.name, k.count) for k in gpu.top_kernels[:3]] == [
        (k["name"], k["count"]) for k in exact["top_kernels"]
    ]
    assert gpu.host_late_us / gpu.span_us == pytest.approx(features["host_late_pct"] / 100, abs=1e-4)
    known = features["grid_coverage_pct"] > 90
    assert gpu.sm_efficiency == (
        pytest.approx(features["sm_efficiency_pct"] / 100, abs=1e-4) if known else None
    )
    occupancy = (exact.get("occupancy") or {}).get("recomputed_weighted_pct")
    assert gpu.occupancy == (occupancy and pytest.approx(occupancy / 100, abs=1e-4))


def test_ranks_that_began_recording_at_different_times_have_no_straggler(corpus):
    report = analyze(*sorted((corpus / "traces").glob("v100_dlrm_rank*")))
    assert [gpu.rank for gpu in report.devices] == [0, 3]
    assert "straggler" not in {finding.pattern for finding in report.findings}
