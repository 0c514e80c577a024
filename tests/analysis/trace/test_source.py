import pytest

from tests.support.traces import GEMM, TraceBuilder, training
from warpwatch.analysis.trace.source import users_frame

SITE = "/env/lib/python3.11/site-packages"
LOADER = f"{SITE}/torch/utils/data/dataloader.py(700): _BaseDataLoaderIter.__next__"
WAIT = "/usr/lib/python3.11/threading.py(295): Condition.wait"
WORKER = [
    f"{SITE}/torch/utils/data/_utils/worker.py(228): _worker_loop",
    "/job/data.py(7): decode",
    f"{SITE}/PIL/Image.py(9): open",
]


def sample(trace, frames, start, length, pid=100, tid=100):
    for depth, frame in enumerate(frames):
        trace.event(
            "python_function", frame, start + depth / 100, length - depth / 50, pid, tid, sampled=True
        )


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (
            ["<built-in method item>", "torch/nn/module.py(1): f", "transformers/a.py(2): g", "run.py(3): h"],
            3,
        ),
        ([WAIT, f"{SITE}/timm/a.py(2): g", "runpy.py(3): _run_code"], 1),
        (["nn.Module: Linear_0", "contextlib.py(1): __enter__"], None),
    ],
)
def test_the_users_frame_comes_before_a_librarys(frames, expected):
    assert users_frame(frames) == (expected and frames[expected])


def test_sampled_stacks_name_a_stall_that_nothing_else_covers(report_of):
    trace = TraceBuilder()
    for _ in range(3):
        trace.run(GEMM, 2000)
        sample(trace, ["/job/train.py(1): main", "/job/train.py(20): tokenize"], trace.now + 500, 9000)
        trace.now += 10_000
    report = report_of(trace)
    assert report.findings[0].source == report.findings[0].blame == "/job/train.py(20): tokenize"
    assert report.devices[0].top_kernels[0].operator == "aten::op" and "slows the host" not in str(
        report.notes
    )


def test_a_wait_for_the_loader_names_its_workers_function(report_of):
    trace = training(loader_us=8000)
    sample(trace, ["/job/train.py(1): main", *WORKER], trace.now, 10**6, 200, 200)
    sample(trace, ["/job/train.py(1): main", WORKER[0], WAIT], trace.now, 10**6, 201, 201)
    [finding] = report_of(trace.captured()).findings
    assert finding.source == WORKER[1] and f"100% of their time in {WORKER[1]}" in finding.evidence


def test_torchs_own_loader_frame_is_never_the_place_to_look(report_of):
    trace = TraceBuilder()
    for _ in range(4):
        with trace.step(), trace.within("/job/train.py(1): main", "python_function"):
            trace.host(LOADER, 8000, "python_function")
            trace.run(GEMM, 2000)
    [finding] = [each for each in report_of(trace).findings if each.pattern == "cpu_bound"]
    assert (finding.blame, finding.source) == ("the DataLoader", "/job/train.py(1): main")
    assert "dataloader.py" not in finding.evidence


@pytest.mark.parametrize(
    ("operator_us", "expected"),
    [
        (100, "99% of it outside any operator, most of all in /job/a.py(5): parse."),
        (6000, "most in aten::mm (6 ms)."),
    ],
)
def test_an_operator_is_not_blamed_for_time_in_plain_python(report_of, operator_us, expected):
    trace = TraceBuilder(gpu=None)
    trace.host("aten::mm", operator_us, "cpu_op")
    sample(trace, ["/job/a.py(1): main", "/job/a.py(5): parse"], operator_us, 10_000 - operator_us)
    assert report_of(trace).summary.endswith(f"The host spends {expected}")


def test_stacks_alone_find_the_loader_and_leave_out_waiting_threads(report_of):
    trace = TraceBuilder(gpu=None)
    sample(trace, ["/job/train.py(1): main", LOADER, WAIT], 0, 800_000)
    sample(trace, ["/job/train.py(1): main", "/job/train.py(5): step"], 800_000, 200_000)
    for tid in (101, 102):
        sample(trace, [WAIT], 0, 10**6, tid=tid)
    sample(trace, WORKER, 500_000, 10**6, 200, 200)
    report = report_of(trace)
    [finding], waits = report.findings, [op for op in report.traces[0].top_operators if op.name == WAIT]
    assert (finding.pattern, finding.blame, finding.source) == ("cpu_bound", "the DataLoader", WORKER[1])
    assert (finding.max_saving_share, waits[0].self_us) == pytest.approx((0.8, 800_000), rel=1e-3)
