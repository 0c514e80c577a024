from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpwatch.analysis.block import characterize
from warpwatch.analysis.trace import analyze
from warpwatch.api.reports.hosts import list_hosts
from warpwatch.api.reports.ranking import RankingOptions, rank
from warpwatch.api.reports.workflows import compare, describe_workflow
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.usage.sums import Selection
from warpwatch.cli.demo.history import load_history
from warpwatch.core.times import DAY, HOUR, MINUTE
from warpwatch.core.wire.batch import Upload, decode_upload
from warpwatch.workloads.fleet import Fleet, catalog, traces

NOW = 1_767_880_800  # a Thursday, 14:00 UTC


def totals(batches, index=None):
    """GPU time, or one of the sums, by job."""
    sums = Counter()
    for batch in batches:
        for row in batch.rows:
            sums[batch.charges[row.charge].owner] += row.gpu_us if index is None else row.sums[index]
    return sums


@settings(max_examples=15)
@given(gpus=st.integers(1, 600), seed=st.integers(0, 9))
def test_any_size_gives_valid_batches_that_account_for_every_gpu(gpus, seed):
    batches = list(Fleet(gpus, days=1, now=NOW, seed=seed).batches(NOW - HOUR, NOW - HOUR + 2 * MINUTE))
    assert decode_upload(msgspec.json.encode(Upload(batches=batches)))
    assert {batch.origin for batch in batches} == {"simulated"}
    assert totals(batches).total() == pytest.approx(gpus * 120e6)


def test_the_seed_decides_the_fleet_in_whatever_order_it_is_read():
    def early(fleet):
        return list(fleet.batches(NOW - DAY, NOW - DAY + HOUR, HOUR))

    fleet = Fleet(now=NOW)
    list(fleet.batches(NOW, NOW + MINUTE))
    assert early(fleet) == early(Fleet(now=NOW)) != early(Fleet(now=NOW, seed=1))


def test_coarse_rows_sum_to_the_same_as_minute_rows():
    fine, coarse = (list(Fleet(64, now=NOW).batches(NOW - 90 * MINUTE, NOW, step)) for step in (MINUTE, HOUR))
    assert totals(fine) == totals(coarse)
    assert totals(fine, 0) == pytest.approx(totals(coarse, 0), rel=1e-4)


def test_more_gpus_are_held_on_a_weekday_afternoon_than_on_a_weekend_night():
    def held(moment):
        sums = totals(Fleet(2048, now=NOW).batches(moment, moment + HOUR, HOUR))
        return sum(gpu_us for owner, gpu_us in sums.items() if owner.workflow)

    assert held(NOW - DAY) > 1.05 * held(NOW - 4 * DAY - 9 * HOUR)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_history_tells_each_story(store):
    fleet = Fleet(days=3)
    load_history(store, fleet, minutes_for=MINUTE)
    with store.read() as connection:
        ranking = rank(connection, Selection(), Period(), RankingOptions(below=None))
        fix = Period(0, fleet.changed_at), Period(fleet.changed_at)
        fixed = compare(connection, Selection(workflow=catalog.FIXED.name), *fix)
        causes = [
            describe_workflow(connection, Selection(workflow=workflow.name), Period()).likely_cause.cause
            for workflow in (catalog.SPEECH, catalog.DETECTION)
        ]
        [silent] = list_hosts(connection, state="silent").rows
    verdicts = {
        "idle",
        "partly_idle",
        "hung",
        "underfed",
        "low_occupancy",
        "saturated",
        "healthy",
        "unmeasured",
    }
    assert {row.verdict for row in ranking.rows} == verdicts
    assert {entry.cause for entry in ranking.unjudged} == {"unsupported", "no_permission"}
    assert any(row.shared for row in ranking.rows) and ranking.held_gpu_hours < ranking.gpu_hours
    assert (fixed.before.verdict, fixed.after.verdict) == ("underfed", "healthy")
    assert causes == ["storage", "cpu"]
    assert (silent.host, [xid.code for xid in silent.xids]) == (fleet.silent_host, [79])


def test_each_trace_shows_its_workflows_fault(tmp_path):
    path, verdicts = tmp_path / "trace", []
    for workflow in traces.STEP_OF:
        path.write_bytes(traces.timeline(workflow, 0))
        verdicts.append(analyze(path).verdict)
    assert verdicts == ["tiny_memcpys", "cpu_bound", "cpu_bound", "few_blocks", "too_little_work", "healthy"]
    path.write_bytes(traces.block_events(seconds=1))
    [disk] = characterize(path).devices
    assert (disk.read.payload_mode_kib, disk.write.payload_mode_kib) == (16, 512)
