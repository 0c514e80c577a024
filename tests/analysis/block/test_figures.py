import json
import random
from collections import defaultdict
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.block_traces import Event, request, text_of
from warpwatch.analysis.block import characterize, device, pairing, report
from warpwatch.core.io_report import hide_processes


@pytest.fixture(scope="module")
def analyse(tmp_path_factory):
    path = tmp_path_factory.mktemp("block") / "trace.txt"

    def run(events, batch_lines=10**6, **options):
        path.write_text(text_of(events))
        lines = path.read_bytes().splitlines(keepends=True)
        blocks = [b"".join(lines[at : at + batch_lines]) for at in range(0, len(lines), batch_lines)]
        with mock.patch.multiple(report, line_blocks=lambda _: blocks, BATCH_EVENTS=1):
            return characterize(path, **options)

    return run


def stream(count, sector=0, us=0, sectors=8, **fields):
    return [e for n in range(count) for e in request(us + n * 100, sector + n * sectors, sectors, **fields)]


@pytest.mark.parametrize("name", ["seqread_512k_4threads", "randread_4k_qd32", "seqwrite_1280k"])
def test_real_traces_match_the_kernel_and_the_reference(corpus, name):
    expected = json.loads((corpus / "block/expected.json").read_text())["traces"][name]
    (disk,) = characterize(corpus / f"block/{name}.ftrace.txt.gz").devices
    reference, direction = expected["reference"], "write" if "write" in name else "read"
    sums, wanted = getattr(disk, direction), reference[direction]
    assert sums.bytes == expected["fio"][0][direction]["io_bytes"]
    assert sums.requests == expected["kernel_stat_delta"][f"{direction}_ios"]
    assert (disk.span_s, disk.queue_depth_max) == (reference["span_s"], reference["qd_max"])
    assert round(disk.queue_depth_mean, 2) == reference["qd_mean"]
    assert round(disk.queue_depth_mean_busy, 2) == reference["qd_mean_busy"]
    assert disk.read_volume_pct == reference["read_pct_bytes"]
    assert (round(sums.mb_s, 1), round(sums.latency_us.mean)) == (wanted["MBps"], wanted["lat_mean_us"])
    assert [sums.payload_mode_kib, round(sums.payload_mode_pct, 2)] == wanted["mode_kib_by_count"]
    assert [sums.payload_mode_by_bytes_kib, sums.payload_mode_by_bytes_pct] == wanted["mode_kib_by_bytes"]
    assert (sums.sequential_volume_pct, sums.sequential_streams) == (
        wanted["seq_pct_bytes"],
        wanted["seq_streams"],
    )


def test_real_blkparse_text_matches_its_footer(corpus):
    (disk,) = characterize(corpus / "block/public_nvme_qd1.blkparse.txt.gz").devices
    assert (disk.read.requests, disk.read.bytes, disk.queue_depth_max) == (963, 3852 * 1024, 1)


@pytest.mark.parametrize(("length", "pct"), [(50, 0), (51, 100)])
def test_a_run_counts_in_full_above_fifty_across_interleaved_streams(analyse, length, pct):
    events = stream(length) + stream(length, sector=10**10, us=10) + stream(20, us=20, flags="WS")
    (disk,) = analyse(events, batch_lines=37).devices
    assert (disk.read.sequential_volume_pct, disk.write.sequential_volume_pct) == (pct, 0)


def test_slices_keep_empty_ones_and_the_last_ones_true_length(analyse):
    events = request(0, 0, 2000, latency=1_250_000) + request(3_400_000, 64, 1000, latency=100_000, flags="W")
    (disk,) = analyse(events).devices
    assert (disk.slices.read_mb_s, disk.slices.write_mb_s) == ([0, 1.024, 0, 0], [0, 0, 0, 1.024])
    assert disk.slices.queue_depth == [1, 0.25, 0, 0.2]
    assert (round(disk.read_volume_pct, 1), disk.read_requests_pct, disk.queue_depth_mean_busy) == (
        66.7,
        50,
        1,
    )


def test_a_sliver_of_a_last_slice_joins_the_one_before(analyse):
    (disk,) = analyse([e for n in range(201) for e in request(n * 10**4, 0, 1000, latency=45)]).devices
    assert disk.slices.read_mb_s == pytest.approx([51.2, 51.2], rel=0.02)
    assert (disk.read.mb_s_p5, disk.read.mb_s_p95) == pytest.approx((51.2, 51.2), rel=0.02)
    assert disk.timeline.read_mb_s[-1] < 2 * max(disk.timeline.read_mb_s[:-1])


@pytest.mark.parametrize(("readers", "burst"), [(2, 1), (8, 1), (16, 8)])
def test_readers_of_one_range_are_all_sequential(analyse, readers, burst):
    turns = list(range(readers)) * (240 // burst)
    random.Random(0).shuffle(turns)
    done, events = [0] * readers, []
    for reader in [each for each in turns for _ in range(burst)]:
        events += request(len(events) * 100, done[reader] * 8)
        done[reader] += 1
    reads = analyse(events, batch_lines=999).devices[0].read
    assert (reads.sequential_volume_pct, reads.sequential_streams) == (100, readers)


def test_many_random_passes_over_a_small_file_are_not_sequential(analyse):
    draw = random.Random(0)
    blocks = [block for _ in range(80) for block in draw.sample(range(200), 200)]
    events = [e for n, block in enumerate(blocks) for e in request(n * 200, block * 8)]
    assert analyse(events, batch_lines=5000).devices[0].read.sequential_volume_pct < 1


def test_payload_ties_go_to_the_larger_size_and_latency_has_percentiles(analyse):
    events = [e for n in range(100) for e in request(n * 10**4, n * 999, 8 << n % 2, latency=10 * n + 10)]
    reads = analyse(events).devices[0].read
    assert (reads.payload_mode_kib, reads.payload_mode_pct) == (8, 50)
    latency = reads.latency_us
    assert (latency.mean, latency.p50, latency.p90, latency.p99, latency.max) == (505, 500, 900, 990, 1000)


@pytest.mark.parametrize("batch_lines", [1, 100])
def test_odd_requests_are_counted_apart(analyse, batch_lines):
    events = [
        *(Event(0, "C", 500), Event(1, "D", 600)),
        *(Event(10, "D", 0), Event(11, "R", 0), Event(20, "D", 0), Event(30, "C", 0, error=-5)),
        *(Event(40, "D", 64, 24), Event(45, "C", 64, 8), Event(50, "C", 72, 16)),  # in two parts
        *(Event(60, "D", 0, 0, "FF"), Event(61, "C", 2**64 - 1, 0, "FF"), Event(62, "C", 7, 0, "WS")),
        *(Event(70, "D", 0, 4096, "DS"), Event(71, "C", 0, 4096, "DS"), Event(72, "D", 0, 0, "N")),
    ]
    result = analyse(events, batch_lines)
    (disk,) = result.devices
    assert (disk.read.requests, disk.read.bytes, disk.read.latency_us.max) == (2, 32 * 512, 10)
    assert (disk.flushes, disk.discards, disk.other_requests, disk.requeues, disk.errors) == (1, 1, 1, 1, 1)
    assert (disk.unmatched_issues, disk.unmatched_completions, disk.queue_depth_max) == (1, 1, 1)
    assert not result.unreadable_lines and "no match" in result.warnings[0]


def test_a_request_that_many_overtake_still_counts(analyse, monkeypatch):
    monkeypatch.setattr(pairing, "MAX_HELD", 4)
    (disk,) = analyse(stream(60) + request(105, 10**6, latency=8000), batch_lines=10).devices
    assert (disk.read.requests, disk.read.latency_us.max, disk.unmatched_issues) == (61, 8000, 0)
    assert disk.span_s == 0.008105


def test_a_long_trace_gives_a_report_of_bounded_size(analyse):
    result = analyse([e for n in range(200) for e in request(n * 10**8, 2**33 + n * 10**7, pid=n + 1)], 64)
    (disk,) = result.devices
    assert (disk.slices.slice_s, len(disk.slices.read_mb_s)) == (4, 4975) and "widened" in result.warnings[0]
    assert len(disk.timeline.queue_depth) <= device.CHART_POINTS
    assert (len(disk.processes), sum(process.requests for process in disk.processes)) == (33, 200)
    grid = disk.lba_map
    assert sum(cell[2] for cell in grid.read) == disk.read.bytes
    column, row, _ = grid.read[-1]
    assert (
        column == 19900 // grid.column_s
        and row == (2**33 + 199 * 10**7 - grid.first_sector) // grid.row_sectors
    )


def test_other_processes_can_be_hidden(analyse):
    full = analyse(stream(3) + stream(2, 999, 5, pid=7, name="payroll") + stream(1, 5000, 9, pid=8))
    rows = hide_processes(full, {100}).devices[0].processes
    assert [(p.pid, p.name, p.requests) for p in rows] == [(100, "loader", 3), (None, "(other processes)", 3)]
    assert full.devices[0].processes[1].name == "payroll"


def plainly(events, persistence):
    """The definitions, one event at a time."""
    waiting, requests, unmatched = defaultdict(list), [], 0
    for place, event in enumerate(events):
        if event.action == "D":
            waiting[event.sector].append(place)
        elif not waiting[event.sector]:
            unmatched += event.action == "C"
        elif (issue := waiting[event.sector].pop(0)) is not None and event.action == "C":
            requests.append((issue, place))
    runs, by_end = [], defaultdict(list)
    for issue, _ in sorted(requests):
        if ending_here := by_end[events[issue].sector]:
            run = ending_here.pop()
        else:
            runs.append(run := [])
        run.append(issue)
        by_end[events[issue].sector + 8].append(run)
    depth = max((sum(a <= issue < b for a, b in requests) for issue, _ in requests), default=None)
    latency = sum(events[b].us - events[a].us for a, b in requests)
    sequential = sum(len(run) for run in runs if len(run) > persistence)
    return len(requests), sum(map(len, waiting.values())), unmatched, depth, latency, sequential


@given(
    st.lists(st.tuples(st.sampled_from("DDDCCCR"), st.integers(0, 4)), min_size=12, max_size=60),
    st.integers(6, 60),
)
def test_batches_of_any_size_agree_with_the_plain_definitions(analyse, steps, batch_lines):
    events = [Event(number // 2 * 3, action, block * 8) for number, (action, block) in enumerate(steps)]
    (disk,) = analyse(events, batch_lines, persistence=1).devices
    reads = disk.read
    assert (
        reads.requests,
        disk.unmatched_issues,
        disk.unmatched_completions,
        disk.queue_depth_max,
        round(reads.latency_us.mean * reads.requests) if reads.requests else 0,
        round((reads.sequential_requests_pct or 0) * reads.requests / 100),
    ) == plainly(events, 1)
