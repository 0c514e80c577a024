import json

import pytest

from warpwatch.analysis.trace import analyze, compare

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


MODERN = {
    "rtx3060_compiled.json.gz": "no_tensor_cores",
    "gb10_vllm.json.gz": "healthy",
    "gb10_few_blocks.sqlite.gz": "warm_up",
    "two_gpus_attention.sqlite.gz": "unfused",
    "mi300_sglang_decode.json.gz": "inconclusive",
    "mi300_diffusion_compiled.json.gz": "cpu_bound",
    "recsys_borderline.json.gz": "inconclusive",
    "mi300_jax_conv.trace.json.gz": "inconclusive",
}


@pytest.mark.parametrize("name", MODERN)
def test_todays_workloads(corpus, name):
    known = json.loads((corpus / "modern-traces/expected.json").read_text())["traces"]
    expected, report = known[known[name].get("same_as", name)], analyze(corpus / "modern-traces" / name)
    assert report.verdict == MODERN[name]
    assert [str(gpu.device) for gpu in report.devices] == list(expected["devices"])
    for gpu, exact in zip(report.devices, expected["devices"].values(), strict=True):
        found = (gpu.span_us, gpu.busy_us, gpu.kernel_count, gpu.top_kernels[0].total_us)
        assert found == pytest.approx(tuple(exact.values()), rel=1e-4)
        assert sum(gpu.account_us.values()) == pytest.approx(gpu.span_us)
        assert len({kernel.short_name for kernel in gpu.top_kernels}) == len(gpu.top_kernels)


def test_cuda_graphs_do_not_speed_up_a_busy_gpu(corpus):
    before, after = (
        analyze(corpus / f"modern-traces/rtx3060_{name}.json.gz") for name in ("compiled", "cudagraph")
    )
    change = compare(before, after)
    assert (round(change.speedup, 2), change.within_spread, change.shapes_differ) == (1, True, False)
