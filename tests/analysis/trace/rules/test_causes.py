"""Each cause, a look-alike that must not raise it, and the fix that fits the trace."""

import pytest

from tests.support.traces import GEMM, TraceBuilder

SGEMM = "ampere_sgemm_128x64_tn"
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
COMPILE = "_compile.compile_inner (dynamo_timed)"


def elementwise(operation):
    return f"void at::native::vectorized_elementwise_kernel<4, at::native::{operation}Functor<float> >(int)"


def patterns(report):
    return [finding.pattern for finding in report.findings]


def stepping(pause, steps=4):
    trace = TraceBuilder()
    trace.run(GEMM, 100)
    trace.synchronize()
    for step in range(steps):
        with trace.step():
            pause(trace, step)
            trace.run(GEMM, 10_000)
    return trace


def load(trace):
    for _ in range(10):
        trace.event("overhead", "Lazy Function Loading", trace.now, 3000, -1, 0)
        trace.host("cudaFuncSetAttribute", 3000, "cuda_runtime")


def test_loading_once_is_warm_up_and_is_left_out_of_the_step(report_of):
    report = report_of(stepping(lambda trace, step: step or load(trace)))
    [finding], [recording] = report.findings, report.traces
    assert (finding.pattern, finding.blame, finding.max_saving_us) == (
        "warm_up",
        "Lazy Function Loading",
        30_000,
    )
    assert (recording.steps, recording.warm_up_steps, recording.step_us) == (4, 1, 10_005)


def test_loading_in_every_step_is_no_warm_up(report_of):
    assert patterns(report_of(stepping(lambda trace, _: load(trace)))) == ["recompile"]


def test_loading_behind_a_busy_gpu_costs_nothing(report_of):
    trace = TraceBuilder()
    trace.run(GEMM, 40_000)
    load(trace)
    trace.run(GEMM, 10_000)
    assert report_of(trace).verdict == "healthy"


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ({0: None}, "warm_up"),
        ({2: "3/0"}, "warm_up"),
        ({0: "0/7"}, "recompile"),
        (dict.fromkeys(range(4)), "recompile"),
    ],
)
def test_only_compiling_again_is_a_recompile(report_of, ids, expected):
    def pause(trace, step):
        if step in ids:
            with trace.within(COMPILE, "cpu_op"):
                trace.host(f"dynamo_data: compile_id={ids[step]}" if ids[step] else "aten::view", 50_000)

    [finding] = report_of(stepping(pause)).findings
    assert (finding.pattern, finding.max_saving_us) == (expected, 50_000 * len(ids))
    assert ("TORCH_LOGS=recompiles" in finding.fix) == (expected == "recompile")


def syncing(kernel_us, host_us):
    trace = TraceBuilder()
    with trace.within("/job/train.py(9): main", "python_function"):
        for _ in range(20):
            trace.run(GEMM, kernel_us)
            with (
                trace.within("/job/moe.py(41): route", "python_function"),
                trace.within("torch/_tensor.py(1): __bool__", "python_function"),
                trace.within("aten::item", "cpu_op"),
                trace.within("aten::_local_scalar_dense", "cpu_op"),
            ):
                trace.synchronize("cudaStreamSynchronize")
            for _ in range(5):
                trace.host("aten::view", host_us / 5, "cpu_op")
    return trace


@pytest.mark.parametrize("scale", [1, 10])
def test_a_sync_is_blamed_and_not_what_follows_it(report_of, scale):
    [finding] = report_of(syncing(300 * scale, 200 * scale)).findings
    assert (finding.pattern, finding.blame, finding.source) == (
        "host_sync",
        "aten::item",
        "/job/moe.py(41): route",
    )
    assert finding.max_saving_us == pytest.approx(19 * (200 * scale + 5))


def test_long_syncs_that_leave_no_gap_and_short_ones_in_a_slow_host_are_not_the_cause(report_of):
    assert report_of(syncing(5000, 50)).verdict == "healthy"
    assert patterns(report_of(syncing(50, 900))) == ["cpu_bound"]


@pytest.mark.parametrize(
    ("name", "stream", "advice"),
    [
        ("Memcpy HtoD (Pageable -> Device)", 7, "pin_memory=True"),
        ("Memcpy HtoD (Pinned -> Device)", 7, "pinned already"),
        ("Memcpy HtoD (Pageable -> Device)", 8, None),
    ],
)
def test_large_copies_are_slow_unless_overlapped(report_of, name, stream, advice):
    trace = TraceBuilder()
    for _ in range(4):
        trace.run(GEMM, 6000)
        trace.copy(40 * 10**6, 4000, name, stream=stream)
    report = report_of(trace)
    assert patterns(report) == ["slow_copies"] * bool(advice)
    for finding in report.findings:
        assert advice in finding.fix and (finding.max_saving_us, finding.figures["gb_s"]) == (16_000, 10)


@pytest.mark.parametrize(
    ("name", "major", "advice"),
    [
        (SGEMM, 8, "TF32"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize64x64x8_stage3_ffma_aligna4", 9, "TF32"),
        ("volta_sgemm_64x64_nt", 7, "fp16"),
        (SGEMM, 6, None),
        ("cutlass_80_tensorop_s1688gemm_256x64_16x4_nn_align4", 8, None),
        ("ampere_dgemm_64x64_nn", 8, None),
    ],
)
def test_matrix_kernels_without_tensor_cores(report_of, name, major, advice):
    trace = TraceBuilder()
    trace.metadata["deviceProperties"][0]["computeMajor"] = major
    trace.run(name, 5000)
    report = report_of(trace)
    assert patterns(report) == ["no_tensor_cores"] * bool(advice)
    assert all(advice in finding.fix for finding in report.findings)


@pytest.mark.parametrize(
    ("names", "saving"),
    [
        ([elementwise("Mul"), elementwise("Add"), elementwise("Pow"), GEMM], [8000]),
        ([elementwise("Mul"), GEMM, elementwise("Add"), GEMM], []),
        (["triton_poi_fused_add_0", "triton_poi_fused_mul_1", "triton_red_fused_sum_2", GEMM], []),
    ],
)
def test_only_chains_of_eager_kernels_are_unfused(report_of, names, saving):
    trace = TraceBuilder()
    for name in names * 10:
        trace.run(name, 400)
    assert [(f.pattern, f.max_saving_us) for f in report_of(trace).findings] == [
        ("unfused", us) for us in saving
    ]


def stage(operator, gemm_us=4000, rank=None, **args):
    trace = TraceBuilder(rank=rank, world_size=3)
    for _ in range(4):
        trace.run(SEND_RECV, 10_000 - gemm_us, blocks=4, operator=operator, args=args)
        trace.run(GEMM, gemm_us)
    return trace


def test_waiting_for_a_neighbour_is_a_bubble_but_moving_data_is_not(report_of):
    [bubble] = report_of(stage("nccl:recv 1<-0")).findings
    assert (bubble.pattern, bubble.max_saving_us) == (
        "pipeline_bubble",
        24_000,
    ) and "micro-batches" in bubble.fix
    [exchange] = report_of(stage("nccl:all_to_all")).findings
    [transfer] = report_of(
        stage("nccl:send", **{"Collective name": "send", "In msg nelems": 10**8, "dtype": "Float"})
    ).findings
    assert exchange.pattern == transfer.pattern == "communication_bound"
    assert "experts" in exchange.fix and "bucket" not in transfer.fix


def test_a_pipelines_slow_stage_is_named(report_of):
    report = report_of(*(stage("nccl:recv", us, rank) for rank, us in enumerate((4000, 9900, 4000))))
    assert report.verdict == "pipeline_bubble" and "Move layers off rank 1" in report.findings[0].fix


@pytest.mark.parametrize(
    ("region", "call", "advice"),
    [
        ("Torch-Compiled Region: 0/0", "cuLaunchKernel", "reduce-overhead"),
        ("replay", "cudaGraphLaunch", "graphs already"),
    ],
)
def test_advice_knows_what_is_done_already(report_of, region, call, advice):
    trace = TraceBuilder()
    with trace.within(region, "cpu_op"):
        for _ in range(20):
            trace.run(GEMM, 200, launch=400, call=call)
    [finding] = report_of(trace).findings
    assert advice in finding.fix and "torch.compile" not in finding.fix


def test_losses_under_their_thresholds_are_not_healthy(report_of):
    trace = TraceBuilder()
    for _ in range(10):
        trace.run(GEMM, 3400)
        trace.run("ncclDevKernel_AllReduce", 900)
        trace.synchronize()
        trace.host("log", 4700 - 4300 + 50)
    trace.copy(10**6, 1500)
    report = report_of(trace)
    assert report.verdict == "inconclusive" and "exposed communication 18%" in report.summary
