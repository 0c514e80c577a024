import pytest

from tests.support.traces import GEMM, TraceBuilder
from warpwatch.analysis.trace import compare


def running_ahead(lengths, backlog=0, mark="ProfilerStep#{}", **how):
    trace = TraceBuilder()
    for _ in range(backlog):
        trace.run(GEMM, 1000, call=None)
    for number, length in enumerate(lengths):
        with trace.within(mark.format(number)):
            for _ in range(10):
                trace.run(GEMM, length / 10, **how)
    trace.synchronize()
    return trace


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_work_queued_by_an_earlier_step_is_not_charged(report_of, steps):
    change = compare(*(report_of(running_ahead([10_000] * steps, backlog)) for backlog in (8, 0)))
    assert change.speedup == pytest.approx(1, abs=1e-3)
    assert (change.kernels[0].before_count, change.kernels[0].after_count) == (10, 10)


@pytest.mark.parametrize(("after", "within"), [(10_500, True), (7000, False)])
def test_a_change_is_set_against_the_steps_spread(report_of, after, within):
    change = compare(
        report_of(running_ahead([10_000, 9000, 11_000, 10_000])), report_of(running_ahead([after] * 4))
    )
    assert (change.speedup, change.within_spread) == (pytest.approx(10_000 / after, abs=1e-4), within)
    assert ("own spread" in change.summary) == within


@pytest.mark.parametrize("mark", ["execute_context_0(0)_generation_{0}({0})", "step[DECODE bs={}]"])
def test_an_engines_marks_are_steps_and_tell_batches_apart(report_of, mark):
    small, large = (report_of(running_ahead([5000] * 4, mark=mark.format(batch))) for batch in (4, 32))
    assert (small.traces[0].steps, small.traces[0].step_us) == (4, 5000)
    assert (compare(small, large).shapes_differ, compare(small, small).shapes_differ) == (True, False)


def test_other_shapes_or_grids_are_remarked_on(report_of):
    def shaped(rows):
        return report_of(
            running_ahead([5000] * 3, operator="aten::mm", inputs={"Input Dims": [[rows, 8], [8, 8]]})
        )

    assert "shapes differ" in compare(shaped(8), shaped(16)).summary
    assert compare(*(report_of(running_ahead([5000] * 3, blocks=n)) for n in (500, 1000))).shapes_differ
