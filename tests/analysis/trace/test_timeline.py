import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.traces import GEMM, TraceBuilder, training
from warpwatch.analysis.trace import timeline
from warpwatch.analysis.trace.diagnosis import diagnose
from warpwatch.analysis.trace.readers.load import load
from warpwatch.core.errors import BadInput


def saved(trace, folder):
    loaded = load(trace.write(folder / "trace.json"))
    timeline.save(loaded, folder / "timeline")
    return loaded, folder / "timeline"


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """Kernels of 4 us start every 10 us, around one long one."""
    trace = TraceBuilder()
    for number in range(4000):
        trace.event("kernel", "tiny", 10 * number + 10_000 * (number >= 2000), 4, 0, 7)
        trace.counter("SM efficiency", 10 * number + 10, number % 2)
    trace.event("kernel", GEMM, 20_000, 10_000, 0, 7)
    return saved(trace, tmp_path_factory.mktemp("dense"))[1]


def test_lanes_share_the_findings_time_axis(tmp_path):
    loaded, path = saved(training(loader_us=8000, all_reduce_us=100), tmp_path)
    finding = diagnose(loaded).findings[0]
    view = timeline.query(path, finding.start_us + 10, finding.end_us - 10)
    shown = {(lane.group, lane.name): [view.labels[n].name for n in lane.label] for lane in view.lanes}
    assert (shown["GPU 0", "stream 7"], shown["thread 100", "depth 1"]) == ([], [finding.blame])
    kinds = {label.kind for label in timeline.query(path).labels}
    assert kinds == {"annotation", "operator", "runtime", "kernel", "communication"}


def test_small_events_merge_and_a_long_one_stays_itself(dense):
    view = timeline.query(dense, width=50)
    [lane], [counter] = view.lanes, view.counters
    long = [view.labels[label].name for label in lane.label].index(GEMM)
    assert (lane.start_us[long], lane.end_us[long], lane.count[long]) == (20_000, 30_000, 1)
    assert lane.busy[0] == pytest.approx(0.4, abs=0.02)
    assert counter.value == pytest.approx([0.5] * len(counter.value), abs=0.02)


@given(st.integers(-1000, 51_000), st.integers(1, 60_000), st.integers(1, 300))
def test_every_event_in_view_is_counted_once(dense, start, length, width):
    [lane] = timeline.query(dense, start, start + length, width).lanes
    events = [(time, time + 4) for time in [*range(0, 20_000, 10), *range(30_000, 50_000, 10)]] + [
        (20_000, 30_000)
    ]
    assert sum(lane.count) == sum(since <= start + length and until >= start for since, until in events)
    assert len(lane.count) <= 2 * width + 3
    assert all(end <= later for end, later in zip(lane.end_us, lane.start_us[1:], strict=False))


@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(1, 80)), min_size=1, max_size=12),
    st.integers(0, 280),
    st.integers(1, 100),
)
@settings(max_examples=40)
def test_events_that_overlap_keep_their_lengths(tmp_path_factory, events, start, length):
    trace, events = TraceBuilder(), [(0, 1), *events]
    for since, lasting in events:
        trace.event("kernel", "k", since, lasting, 0, 7)
    path = saved(trace, tmp_path_factory.mktemp("overlapping"))[1]
    in_view = sorted((at, at + us) for at, us in events if at <= start + length and at + us >= start)
    [lane], [merged] = (timeline.query(path, start, start + length, width).lanes for width in (1000, 1))
    assert sorted(zip(lane.start_us, lane.end_us, strict=True)) == in_view
    assert sum(merged.count) == len(in_view) and max([0, *merged.end_us]) == max([0, *lane.end_us])


def test_a_short_label_comes_with_its_full_name(tmp_path):
    trace, kernel, note = TraceBuilder(), "void shop::norm<64>(float*)", "n" * 300
    trace.run(kernel, 10)
    trace.host(note, 10)
    labels = timeline.query(saved(trace, tmp_path)[1]).labels
    assert {(label.name[:4], label.full_name) for label in labels} == {
        ("norm", kernel),
        ("nnnn", note),
        ("aten", None),
        ("cuda", None),
    }


def test_spans_are_bounded(dense, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_INTERVALS", 100)
    view = timeline.query(dense, width=4000)
    assert len(view.lanes[0].count) + len(view.counters[0].value) <= 100


def test_an_empty_trace_and_bad_queries(tmp_path):
    _, path = saved(TraceBuilder().captured(end=1000), tmp_path)
    assert (timeline.query(path).lanes, timeline.query(path).last_us) == ([], 1000)
    for arguments in ((path, 5, 5), (path, 0, float("inf")), (path, 0, 1, 0), (tmp_path / "trace.json",)):
        with pytest.raises(BadInput):
            timeline.query(*arguments)
