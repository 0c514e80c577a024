import pytest

from tests.support.traces import ALL_REDUCE, GEMM, TraceBuilder, training

ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int, float*)"
GATHER = "void shop::gather_rows<float>(float*, int)"


def patterns(report):
    return [finding.pattern for finding in report.findings]


def repeated(times, name, length, **how):
    trace = TraceBuilder()
    for _ in range(times):
        trace.run(name, length, **how)
    return trace


def test_a_busy_gpu_is_healthy(report_of):
    report = report_of(training())
    assert (report.verdict, report.findings, report.notes) == ("healthy", [], [])
    assert (report.traces[0].steps, report.traces[0].step_us) == (4, 10_005)


def test_a_slow_loader_is_blamed(report_of):
    report = report_of(training(loader_us=8000))
    [finding] = report.findings
    assert report.verdict == "cpu_bound"
    assert finding.blame.startswith("enumerate(DataLoader)") and "num_workers" in finding.fix
    assert finding.max_saving_us == 3 * 8005
    assert (finding.end_us - finding.start_us, finding.start_us % 18_005) == (8005, 0)


@pytest.mark.parametrize(
    ("name", "category", "blame", "advice"),
    [
        ("aten::sort", "cpu_op", "aten::sort in prepare", "to the GPU"),
        ("cudaMalloc", "cuda_runtime", "cudaMalloc in prepare", "start-up"),
        ("<built-in function sleep>", "python_function", "prepare", "to the GPU"),
    ],
)
def test_a_stall_is_blamed_on_the_shortest_event_that_covers_it(report_of, name, category, blame, advice):
    trace = TraceBuilder()
    for _ in range(3):
        with trace.step():
            with trace.within("prepare"):
                trace.host("aten::empty", 10, "cpu_op")
                trace.host(name, 9000, category)
            trace.run(GEMM, 5000)
    [finding] = report_of(trace).findings
    assert finding.blame == blame and advice in finding.fix


def test_a_stall_without_events_says_so(report_of):
    trace = repeated(1, GEMM, 2000)
    trace.now += 9000
    trace.run(GEMM, 2000)
    assert report_of(trace).findings[0].blame == "untraced host code"


@pytest.mark.parametrize("step_category", ["user_annotation", "Operator"])
@pytest.mark.parametrize(
    ("name", "category", "calls", "length"),
    [
        ("aten::select", "cpu_op", 300, 30),
        ("aten::sort", "cpu_op", 1, 700),
        ("parse", "user_annotation", 1, 700),
    ],
    ids=["a stall of small operators", "an operator in each gap", "an annotation in each gap"],
)
def test_host_work_is_blamed_and_not_the_launch_after_it(
    report_of, step_category, name, category, calls, length
):
    trace = TraceBuilder()
    with trace.within("ProfilerStep#1", step_category):
        for _ in range(10):
            for _ in range(calls):
                trace.host(name, length, category)
            trace.run(GEMM, 200, operator="aten::mm")
    [finding] = report_of(trace).findings
    assert finding.blame == name and "to the GPU" in finding.fix


def test_slow_launches_are_blamed_on_their_operator(report_of):
    [finding] = report_of(repeated(20, GEMM, 200, launch=500, operator="aten::mm")).findings
    assert finding.blame == "aten::mm" and "Launch less often" in finding.fix


def test_idle_time_with_a_punctual_host_is_inconclusive(report_of):
    trace = repeated(10, GEMM, 1000)
    for number, event in enumerate(e for e in trace.events if e["cat"] == "kernel"):
        event["ts"] += 2000 * number
    report = report_of(trace)
    assert (report.verdict, report.findings) == ("inconclusive", [])
    assert (report.devices[0].other_idle_us, report.devices[0].host_late_us) == (18_000, 0)


def test_waiting_for_another_gpu_is_not_cpu_bound(report_of):
    trace = TraceBuilder(gpus=2)
    for turn in range(10):
        trace.run(GEMM, 5000, device=turn % 2)
        trace.synchronize()
    report = report_of(trace)
    assert (report.verdict, [gpu.kernel_count for gpu in report.devices]) == ("inconclusive", [5, 5])


def test_the_summary_names_the_gpu_or_file_at_fault(report_of):
    trace = TraceBuilder(gpus=2)
    trace.run(GEMM, 9000)
    trace.run(GATHER, 9000, blocks=2, device=1)
    assert " on GPU 1." in report_of(trace).summary
    assert " on 2.json." in report_of(training(), training(loader_us=8000)).summary


def test_a_gpu_that_is_merely_touched_raises_nothing(report_of):
    trace = training(gpus=2)
    trace.copy(8, device=1)
    assert report_of(trace.captured()).verdict == "healthy"


@pytest.mark.parametrize("size", [4, None])
def test_a_loop_of_tiny_copies(report_of, size):
    trace = repeated(1, GEMM, 100)
    trace.synchronize()
    with trace.within("split_features"):
        for _ in range(500):
            trace.now += 80
            trace.copy(size)
    report = report_of(trace)
    finding = report.findings[0]
    assert (report.verdict, finding.blame) == ("tiny_memcpys", "aten::copy_ in split_features")
    assert finding.figures["copies"] == 500
    assert finding.max_saving_us == pytest.approx(500 * 85, rel=0.01)


def test_item_in_a_loop_is_tiny_copies(report_of):
    trace = TraceBuilder()
    for _ in range(200):
        trace.run(ADD, 6, launch=20, operator="aten::add")
        trace.copy(4, name="Memcpy DtoH (Device -> Pageable)", operator="aten::item", launch=10)
        trace.synchronize()
    report = report_of(trace)
    assert (report.verdict, report.findings[0].blame) == ("tiny_memcpys", "aten::item")


def test_many_tiny_copies_that_cost_little_are_fine(report_of):
    trace = repeated(20, GEMM, 2000)
    for _ in range(500):
        trace.copy(4)
    assert report_of(trace).verdict == "healthy"


def test_large_copies_are_not_tiny_and_not_healthy(report_of):
    trace = repeated(5, GEMM, 1000)
    for _ in range(200):
        trace.copy(2**20, 100)
    report = report_of(trace)
    assert patterns(report) == ["slow_copies"]


def test_few_blocks(report_of):
    [finding] = report_of(repeated(10, GATHER, 1000, blocks=27, operator="shop::gather")).findings
    assert (finding.pattern, finding.blame) == ("few_blocks", "gather_rows from shop::gather")
    assert (finding.max_saving_us, finding.end_us - finding.start_us) == (7500, 1000)


def test_few_blocks_beside_other_work_lose_nothing(report_of):
    trace = TraceBuilder()
    for _ in range(10):
        trace.run(GEMM, 1000)
        trace.run(GATHER, 1000, blocks=4, stream=8)
    assert report_of(trace).verdict == "healthy"


@pytest.mark.parametrize(
    ("name", "operator", "expected"),
    [
        (GATHER, "shop::gather", ["dominant_kernel"]),
        ("void fbgemm_gpu::permute_kernel<float>(float*)", "fbgemm::permute", ["dominant_kernel"]),
        ("void convert_layout(float*)", "aten::to", ["dominant_kernel"]),
        ("void gather<cutlass::half_t>(cutlass::half_t*)", "lookup", ["dominant_kernel"]),
        ("void cutlass::Kernel2<Tile>(Params)", "project", []),
        ("void flash::flash_fwd_kernel<T>(Params)", "attend", []),
        ("Cijk_Alik_Bljk_BBS_BH", "project", []),
        ("vendor_special", "aten::addmm", []),
    ],
)
def test_only_an_untuned_kernel_is_dominant(report_of, name, operator, expected):
    trace = repeated(10, name, 1000, operator=operator)
    trace.run(GEMM, 4000)
    report = report_of(trace)
    assert patterns(report) == expected
    assert all(finding.max_saving_us == 10_000 for finding in report.findings)


def test_tiny_kernels_outrank_the_gaps_that_they_cause(report_of):
    report = report_of(repeated(300, ADD, 2, blocks=2, launch=12, operator="aten::add"))
    assert patterns(report) == ["too_little_work", "cpu_bound"]
    assert (report.findings[0].blame, report.findings[0].figures["mean_us"]) == ("aten::add", 2)


def test_a_busy_gpu_with_empty_sms_has_too_little_work(report_of):
    assert patterns(report_of(repeated(300, ADD, 40, blocks=4))) == ["too_little_work"]


def test_short_kernels_that_fill_the_gpu_are_fine(report_of):
    trace = repeated(400, ADD, 8, launch=1)
    assert report_of(trace).verdict == "healthy"


def test_exposed_communication_stays_out_of_the_kernel_rules(report_of):
    [finding] = report_of(training(all_reduce_us=15_000)).findings
    assert (finding.pattern, finding.max_saving_us) == ("communication_bound", 60_000)
    assert finding.blame == "ncclDevKernel_AllReduce_Sum_f32_RING_LL from c10d::allreduce_"


def test_overlapped_communication_is_fine(report_of):
    trace = repeated(10, GEMM, 2000)
    trace.run(ALL_REDUCE, 19_000, blocks=8, stream=20)
    report = report_of(trace)
    assert (report.verdict, report.devices[0].exposed_communication_us) == ("healthy", 0)


def test_a_moment_of_activity_is_not_judged(report_of):
    report = report_of(repeated(3, ADD, 2, launch=100))
    assert (report.verdict, report.findings) == ("inconclusive", [])


def test_findings_are_ordered_by_their_bound(report_of):
    for loader_us, first in ((30_000, "cpu_bound"), (9000, "communication_bound")):
        report = report_of(training(loader_us=loader_us, all_reduce_us=15_000))
        assert (report.verdict, len(report.findings)) == (first, 2)
