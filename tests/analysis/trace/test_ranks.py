import subprocess
import sys

import msgspec
import pytest

from tests.support.traces import TraceBuilder, training
from warpwatch.analysis.trace import combine, compare
from warpwatch.core.report import Report


def job(world_size, late, **slowness):
    """Every step takes 21 ms; the ranks that are on time spend the difference in the collective."""
    return [
        training(
            rank=rank,
            world_size=world_size,
            **({"all_reduce_us": 1000, **slowness} if rank in late else {"all_reduce_us": 11_000}),
        )
        for rank in range(world_size)
    ]


@pytest.mark.parametrize(("world_size", "late"), [(2, [1]), (4, [2]), (4, [0, 3])])
@pytest.mark.parametrize(
    ("slowness", "blame"),
    [({"gemm_us": 4000}, "sm80_xmma_gemm"), ({"loader_us": 10_000}, "enumerate(DataLoader)")],
)
def test_the_rank_that_waits_least_is_the_straggler(report_of, world_size, late, slowness, blame):
    report = report_of(*job(world_size, late, **slowness))
    found = [finding for finding in report.findings if finding.pattern == "straggler"]
    assert (report.verdict, [finding.rank for finding in found]) == ("straggler", late)
    assert found[0].blame.startswith(blame) and found[0].max_saving_us == 40_000
    assert "communication_bound" not in [finding.pattern for finding in report.findings]


def test_equal_ranks_have_no_straggler(report_of):
    assert {finding.pattern for finding in report_of(*job(3, [])).findings} == {"communication_bound"}


def test_shorter_collectives_alone_do_not_make_a_straggler(report_of):
    assert "straggler" not in {finding.pattern for finding in report_of(*job(2, [1])).findings}


def test_two_runs_of_one_rank_are_not_a_job(report_of):
    traces = job(2, [1], gemm_us=4000)
    traces[1].metadata["distributedInfo"]["rank"] = 0
    assert report_of(*traces).verdict == "communication_bound"


def test_a_straggler_among_cpu_ranks(report_of):
    traces = [TraceBuilder(gpu=None, rank=rank, world_size=2) for rank in range(2)]
    for trace, work in zip(traces, (2000, 9000), strict=True):
        for _ in range(3):
            trace.host("aten::mm", work, "cpu_op")
            trace.host("gloo:all_reduce", 10_000 - work)
    [finding] = report_of(*traces).findings
    assert (finding.rank, finding.blame, finding.max_saving_us) == (1, "aten::mm", 21_000)


def test_stored_reports_combine_to_the_same_answer(report_of):
    traces = job(3, [1], loader_us=10_000)
    stored = [msgspec.json.decode(msgspec.json.encode(report_of(trace)), type=Report) for trace in traces]
    assert combine(stored).findings == report_of(*traces).findings


def test_combining_needs_no_numpy():
    code = "import sys, warpwatch.analysis.trace.ranks; assert 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_comparison_is_per_step(report_of):
    after = training(steps=8, gemm_us=1000)
    after.run("after_the_last_step", 8)
    change = compare(report_of(training(steps=4, loader_us=10_000)), report_of(after))
    assert (change.per, change.fixed, change.remaining) == ("step", ["cpu_bound"], [])
    assert change.speedup == pytest.approx(4, rel=0.01)
    assert [(k.before_us, k.after_us, k.before_count, k.after_count) for k in change.kernels] == [
        (10_000, 5000, 5, 5),
        (0, 0, 0, 0),
    ]


def test_a_comparison_without_steps_claims_no_speedup(report_of):
    trace = TraceBuilder()
    trace.run("k", 2000)
    change = compare(report_of(training()), report_of(trace))
    assert (change.per, change.speedup) == ("trace", None)
