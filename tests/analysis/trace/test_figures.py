import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.traces import A100, ALL_REDUCE, BASE_TIME_NS, GEMM, MI300, START_US, TraceBuilder, training
from warpwatch.analysis.trace import analyze, compare, intervals, timeline
from warpwatch.analysis.trace.names import short_name
from warpwatch.analysis.trace.readers.load import load
from warpwatch.cli.render.comparison import print_comparison
from warpwatch.cli.render.diagnosis import print_report
from warpwatch.core.report import Report

interval_lists = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 40)), min_size=1, max_size=25)
WORK = [("kernel", GEMM), ("kernel", ALL_REDUCE), ("gpu_memcpy", "Memcpy DtoD"), ("gpu_memset", "Memset")]


def ticks(pairs):
    return {tick for start, length in pairs for tick in range(start, start + length)}


@given(pairs=interval_lists, data=st.data())
def test_times_match_counting_each_microsecond(tmp_path_factory, pairs, data):
    kinds = [data.draw(st.integers(0, 3)) for _ in pairs]
    trace = TraceBuilder()
    for number, ((start, length), kind) in enumerate(zip(pairs, kinds, strict=True)):
        trace.event(*WORK[kind], start, length, 0, number, correlation=number)
        trace.event(
            "cuda_runtime", "cudaLaunchKernel", start - data.draw(st.integers(0, 30)), 2, correlation=number
        )
    [gpu] = analyze(trace.write(tmp_path_factory.mktemp("t") / "t.json")).devices
    compute, kernels = (
        ticks(p for p, kind in zip(pairs, kinds, strict=True) if kind <= top) for top in (0, 1)
    )
    assert gpu.span_us == max(map(sum, pairs)) - min(pairs)[0]
    assert (gpu.busy_us, gpu.compute_us) == (len(ticks(pairs)), len(compute))
    assert gpu.exposed_communication_us == len(kernels - compute)
    for use in (gpu, gpu.window):
        assert use.span_us == use.busy_us + use.stall_us + use.launch_gap_us + use.other_idle_us
        assert use.busy_us == use.compute_us + use.exposed_communication_us + use.exposed_copy_us


@given(interval_lists, interval_lists)
def test_overlap_matches_counting(pairs, asked):
    (start, length), (since, extent) = np.array(sorted(pairs), float).T, np.array(asked, float).T
    found = intervals.overlap(start, start + length, since, since + extent)
    assert found.tolist() == pytest.approx([len(ticks(pairs) & ticks([pair])) for pair in asked])


def test_idle_time_is_split_by_cause(report_of):
    trace = TraceBuilder()
    for pause, call in (
        (0, "cudaLaunchKernel"),
        (3000, "cudaLaunchKernel"),
        (45, "cuLaunchKernel"),
        (700, None),
    ):
        trace.now += pause
        trace.run(GEMM, 100, call=call)
        trace.synchronize()
    [gpu] = report_of(trace).devices
    assert (gpu.stall_us, gpu.launch_gap_us, gpu.other_idle_us, gpu.kernel_count) == (3005, 50, 700, 4)


@pytest.mark.parametrize(
    ("geometry", "occupancy"),
    [
        ({}, 1),
        ({"blocks": 54}, 0.5 * 256 / 2048),
        ({"threads": 32}, 0.5),  # 32 blocks at most
        ({"registers": 72}, 3 * 256 / 2048),  # 7 warps in each of 4 partitions
        ({"shared": 80 * 1024}, 2 * 256 / 2048),
        ({"shared": 82 * 1024}, 256 / 2048),  # the reserved KiB tips it
        ({"shared": 160 * 1024, "threads": 128}, 128 / 2048),
        ({"blocks": None}, None),
    ],
)
def test_occupancy(report_of, geometry, occupancy):
    trace = TraceBuilder()
    trace.run(GEMM, 100, **{"blocks": 10_800, **geometry})
    [gpu] = report_of(trace).devices
    assert gpu.occupancy == gpu.top_kernels[0].occupancy == occupancy
    assert gpu.active_warps == (occupancy and occupancy * 64)


def test_occupancy_without_per_sm_limits(report_of):
    trace = TraceBuilder(
        {k: v for k, v in A100.items() if "PerMultiprocessor" not in k or "Threads" in k}
        | {"regsPerBlock": 65536}
    )
    trace.run(GEMM, 100, shared=80 * 1024)
    assert report_of(trace).devices[0].occupancy == 0.25


def test_sm_efficiency_without_device_properties(report_of):
    trace = TraceBuilder(gpu=None)
    trace.run(GEMM, 100, blocks=20)
    assert report_of(trace).devices[0].sm_efficiency is None
    trace.events[-1]["args"]["warps per SM"] = 2.0
    [gpu] = report_of(trace).devices
    assert (gpu.sm_efficiency, gpu.occupancy) == (0.25, None)


@pytest.mark.parametrize(
    ("call", "efficiency"), [("hipLaunchKernel", 1), ("hipExtModuleLaunchKernel", 0.25), (None, None)]
)
def test_rocm_grids(report_of, call, efficiency):
    trace = TraceBuilder(MI300)
    trace.run("Cijk_Ailk", 100, blocks=76 * 256, call=call)
    [gpu] = report_of(trace).devices
    assert (gpu.sm_efficiency, gpu.occupancy) == (efficiency, None)


def test_a_graph_shares_one_launch(report_of):
    trace = TraceBuilder()
    with trace.within("replay"):
        trace.host("cudaGraphLaunch", 300, "cuda_runtime", correlation=9)
    for number in range(400):
        trace.event("kernel", GEMM, 300 + 5 * number, 5, 0, 7, correlation=9)
    report = report_of(trace)
    [kernel] = report.devices[0].top_kernels
    assert (report.verdict, kernel.count, kernel.operator, kernel.sm_fill) == ("healthy", 400, "replay", None)


def test_rows_that_are_not_work_are_ignored(report_of):
    trace = training()
    expected = report_of(trace).devices
    for category in ("gpu_user_annotation", "cuda_sync", "overhead", "cuda_profiler_range"):
        trace.event(category, "aside", 0, 40_020, 0, 7, stream=7, device=0)
    assert report_of(trace).devices == expected


def burst_then_wait():
    trace = training(steps=5)
    trace.events = [
        event for event in trace.events if not event["name"].startswith(("Profiler", "enumerate"))
    ]
    trace.host("read_shard", 500_000 - trace.now)
    return trace


def test_a_capture_is_judged_over_its_whole_window(report_of):
    report = report_of(burst_then_wait().captured())
    [gpu], [finding], [recording] = report.devices, report.findings, report.traces
    assert (gpu.span_us, gpu.busy_us, gpu.window.span_us) == (50_020, 50_000, 500_000)
    assert (finding.pattern, finding.blame, finding.max_saving_us) == ("cpu_bound", "read_shard", 449_995)
    assert (finding.start_us, finding.end_us) == (50_025, 500_000)
    assert recording.start_unix_ns == BASE_TIME_NS + START_US * 1000
    assert "less than one step" in report.notes[0]


def test_another_tools_trace_with_a_long_wait_is_not_healthy(report_of):
    report = report_of(burst_then_wait())
    assert report.verdict == "inconclusive" and "10%" in report.summary


def test_work_queued_before_a_capture_is_no_alarm(report_of):
    trace = TraceBuilder()
    trace.host("cudaStreamSynchronize", 30_000, "cuda_runtime")
    for _ in range(35):
        trace.run(GEMM, 2000)
    report = report_of(trace.captured(end=100_000))
    assert report.verdict == "healthy" and "queued earlier" in report.notes[-1]


def test_launches_whose_kernels_were_lost_are_no_alarm(report_of):
    trace = training(steps=10)
    trace.events = [e for e in trace.events if e["cat"] != "kernel" or e["ts"] < START_US + 20_000]
    report = report_of(trace.captured())
    assert (report.verdict, report.findings) == ("inconclusive", [])


def test_a_window_clips_work_and_may_hold_part_of_a_step(report_of):
    report = report_of(training(steps=1).captured(start=1000, end=6000))
    assert (report.devices[0].window.busy_us, report.traces[0].steps) == (5000, 0.5)
    assert "less than one step" in report.notes[0]


def test_steps_from_the_optimizer_or_the_capture(report_of):
    trace = TraceBuilder()
    for _ in range(3):
        trace.host("forward", 9000)
        trace.host("Optimizer.step#SGD.step", 1000)
    for more, expected in (({}, (3.5, 10_000)), ({"steps": 2}, (2, 17_500))):
        [recording] = report_of(trace.captured(end=35_000, **more)).traces
        assert (recording.steps, recording.step_us) == expected


def test_counter_tracks_give_measured_figures(report_of):
    trace = TraceBuilder(gpus=2)
    trace.run(GEMM, 5000, device=1, launch=500)
    trace.run("short", 400, device=1)
    for sample in range(1, 11):
        value = 0.8 if 2 <= sample <= 5 else 0.1
        trace.counter("SM efficiency", sample * 1000, value, device=1)
        trace.counter("Active warps", sample * 1000, value * 20, device=1)
    [gpu] = report_of(trace.captured(end=10_000)).devices
    assert (gpu.window.measured_sm_efficiency, gpu.window.measured_active_warps) == (0.38, 7.6)
    assert [(k.measured_sm_efficiency, k.measured_active_warps) for k in gpu.top_kernels] == [
        (0.8, 16),
        (None, None),
    ]
    assert report_of(trace.captured(end=50_000)).devices[0].window.measured_sm_efficiency is None


def test_self_time_leaves_out_children_but_not_python_frames(report_of):
    trace = TraceBuilder(gpu=None)
    with trace.within("forward"), trace.within("model.py(3): forward", "python_function"):
        trace.now += 30
        with trace.within("aten::linear", "cpu_op"):
            trace.host("aten::addmm", 100, "cpu_op")
            trace.now += 5
    report = report_of(trace)
    assert (report.verdict, report.devices, report.findings) == (None, [], [])
    assert [(op.name, op.self_us, op.total_us) for op in report.traces[0].top_operators] == [
        ("aten::addmm", 100, 100),
        ("forward", 30, 135),
        ("aten::linear", 5, 105),
    ]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void at::native::(anonymous namespace)::soft<8, c10::Half>(float*, int)", "soft"),
        (
            "void at::native::reduce_kernel<512, at::ReduceOp<float, at::MeanOps<float> > >(T)",
            "reduce_kernel<MeanOps>",
        ),
        (
            "void elementwise_kernel<4, gpu_kernel_impl<a::MulFunctor<float> >(X&)::{lambda(int)#1}>(int)",
            "elementwise_kernel<MulFunctor>",
        ),
        ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(P)", "gemvx::kernel"),
        ("void cut::off<int, std::array<cha", "off"),
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
        ("x" * 200, "x" * 71 + "…"),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


def test_frames_that_never_return_do_not_hide_the_operator(report_of):
    trace = training(loader_us=8000)
    for depth in range(20_000):
        trace.event("python_function", "lost.py(1): frame", depth / 1000 - 30, 10**5)
    report = report_of(trace)
    assert report.findings[0].blame.startswith("enumerate(DataLoader)")
    assert report.devices[0].top_kernels[0].operator == "aten::mm"


odd = st.sampled_from([None, 0, 1, 2, -1, 0.5, 1e308, 10**30, "1", "inf", "x", [], [0, 0, 0], [4, 1, 1], {}])
KEYS = ["device", "stream", "correlation", "External id", "grid", "block", "bytes", "shared memory", "value"]
odd_events = st.fixed_dictionaries(
    {
        "ph": st.sampled_from("XXXXC"),
        "cat": st.sampled_from(["kernel", "kernel", "gpu_memcpy", "cuda_runtime", "cpu_op", "Trace", None]),
        "name": st.sampled_from(
            ["", "nccl", "ProfilerStep#1", "Optimizer.step#A", "SM efficiency", "Synchronize"]
        ),
        "pid": st.sampled_from([0, 0, 1, ""]),
        "ts": st.sampled_from([0, 0, 500, 2000, 90_000]),
        "dur": st.sampled_from([0, 0, 3, 1500, 40_000, None]),
        "args": st.dictionaries(st.sampled_from([*KEYS, "registers per thread", "warps per SM"]), odd),
    }
)


@given(st.lists(odd_events, max_size=8), st.booleans())
def test_any_events_give_a_sound_report(tmp_path_factory, events, captured):
    trace, path = TraceBuilder(), tmp_path_factory.mktemp("odd") / "trace.json"
    trace.events = [{**event, "ts": START_US + event["ts"]} for event in events]
    (trace.captured(100, 50_000) if captured else trace).write(path)
    report = analyze(path)
    assert msgspec.json.decode(msgspec.json.encode(report), type=Report) == report
    assert all(0 < finding.max_saving_share <= 1 for finding in report.findings)
    json.dumps(msgspec.to_builtins(compare(report, report)), allow_nan=False)
    print_report(analyze(path, training().write(path.with_name("other.json"))))
    print_comparison(compare(report, report))
    timeline.save(load(path), path.with_name("timeline"))
    assert msgspec.json.decode(
        msgspec.json.encode(timeline.query(path.with_name("timeline"))), type=timeline.View
    )


def test_a_captures_operators_count_only_inside_its_window(tmp_path):
    trace = TraceBuilder()
    for name, length in (("earlier", 100), ("load", 400), ("load", 400)):
        trace.host(name, length)
    (op,) = analyze(trace.captured(start=300).write(tmp_path / "t.json")).traces[0].top_operators
    assert (op.name, op.self_us, op.count) == ("load", 600, 2)
