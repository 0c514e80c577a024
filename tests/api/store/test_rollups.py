"""GPU-seconds in equal GPU-seconds out."""

from collections import Counter
from typing import get_args

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.batches import START, batch, use
from warpwatch.api.reports.periods import parse_moment, read_period
from warpwatch.api.reports.ranking import RankingOptions, rank
from warpwatch.api.store.caches.rows import CACHE_SUMS
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.retention import expire
from warpwatch.api.store.rollups.definition import COARSE_STEPS
from warpwatch.api.store.rollups.periods import Coverage, Horizon, Period
from warpwatch.api.store.rollups.tiling import tile
from warpwatch.api.store.rollups.writing import delete_rows
from warpwatch.api.store.usage import tables
from warpwatch.api.store.usage.sums import Selection, totals_by
from warpwatch.core.answers.usage import Grouping
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, HOUR, MINUTE, WEEK
from warpwatch.core.wire.batch import Upload

minutes = st.sampled_from([0, 59, 60, 1439, 1440, 10079, 10080]) | st.integers(0, 3 * 10080)
names = st.sampled_from(["a", "b", ""])
uses = st.builds(
    use,
    names,
    st.floats(0.01, 70),
    at=minutes.map(lambda minute: START + minute * MINUTE),
    gpu=st.sampled_from("01"),
    share=st.sampled_from([1, 1 / 3, 1 / 7]),
    sm_active=st.none() | st.floats(0, 1),
    **dict.fromkeys(("user", "team", "package", "model", "cluster"), names),
)
batches = st.builds(
    lambda entries, host: batch(*entries, host=host), st.lists(uses, max_size=4), st.sampled_from("xy")
)


@settings(max_examples=12)
@given(
    sent=st.lists(batches, min_size=1, max_size=4),
    ends=st.lists(minutes, min_size=2, max_size=2, unique=True),
)
def test_every_rollup_and_grouping_gives_back_the_time_put_in(store, sent, ends):
    with store.write() as connection:
        for table in (tables.usage, tables.job_usage, tables.gpu_minutes, tables.streams):
            delete_rows(connection, table, [])
    ingest(store, [Upload(batches=sent[:1])])
    ingest(store, [Upload(batches=[one]) for one in sent * 2])

    for period in (Period(), Period(*(START + minute * MINUTE for minute in sorted(ends)))):
        rows = [
            (b, b.charges[r.charge], r) for b in sent for r in b.rows if period.start <= r.minute < period.end
        ]
        with store.read() as connection:
            for key in (*get_args(Grouping), "gpu"):
                expected = Counter()
                for one, charge, row in rows:
                    name = next(getattr(o, key) for o in (one, charge, charge.owner) if hasattr(o, key))
                    expected[name] += row.gpu_us
                found = totals_by(connection, Selection(), period, [key])
                assert {name: totals.gpu_us for (name,), totals in found.items()} == expected
                active = sum(row.sums[1] for _, _, row in rows if row.sums)
                assert sum(totals.sums[1] for totals in found.values()) == active
            for step in (MINUTE, HOUR, DAY, WEEK):
                series = totals_by(connection, Selection(workflow="a"), period, ["t"], step=step)
                of_a = sum(row.gpu_us for _, charge, row in rows if charge.owner.workflow == "a")
                assert sum(totals.gpu_us for totals in series.values()) == of_a


@given(
    st.integers(0, 10**5), st.integers(0, 10**5), st.lists(st.integers(0, 2 * 10**5), min_size=7, max_size=7)
)
def test_tiles_cover_a_period_exactly_with_rows_that_are_complete(first, length, filled):
    rollups = list(tables.BY_LABELS.readable())
    filled_from = {rollup.name: minute * MINUTE for rollup, minute in zip(rollups, [*filled, 0], strict=True)}
    start, end = first * MINUTE, (first + length) * MINUTE
    for each in tile(rollups, Coverage(Horizon(), filled_from, {}), Period(start, end)):
        assert filled_from[f"{each.table.name}/{each.step}"] <= each.start == start < each.end
        assert each.start % each.step == each.end % each.step == 0
        start = each.end
    assert start == end


def test_the_declarations_keep_what_readers_rely_on():
    for sums in (*tables.USAGE_SUMS, *CACHE_SUMS):
        kept = {(rollup.step, rollup.keep) for rollup in sums.readable()}
        assert (MINUTE, "minutes") in kept
        assert sums is tables.BY_GPU or {(HOUR, "hours"), (DAY, "forever")} <= kept
        assert all(step % coarse == 0 for step in sums.steps for coarse in COARSE_STEPS if coarse <= step)


@given(st.integers(1, 2000), st.floats(START, START + WEEK))
def test_a_time_ago_moves_back_by_at_most_a_24th(hours, now):
    assert hours * HOUR <= now - parse_moment(f"{hours}h", now) <= hours * HOUR * 25 / 24


def test_old_detail_expires_and_old_time_stays_rankable(store):
    days = [use("w", 90, at=START + day * DAY, sm_active=0.1, sm_occupancy=0.1) for day in (0, 5, 9)]
    ingest(store, [Upload(batches=[batch(*days)])])
    horizon = expire(store, load_settings(keep_minutes="2d", keep_hours="6d"))
    assert (horizon.minutes, horizon.hours) == (START + 7 * DAY + HOUR, START + 3 * DAY)
    ingest(store, [Upload(batches=[batch(use("w", 30, at=START + DAY, sm_active=0.1, sm_occupancy=0.1))])])

    with store.read() as connection:
        assert connection.scalar(sa.select(sa.func.min(tables.gpu_minutes.c.t))) == START + 9 * DAY
        oldest_hour = sa.select(sa.func.min(tables.job_usage.c.t)).where(tables.job_usage.c.step == HOUR)
        assert connection.scalar(oldest_hour) == START + 5 * DAY

        def ranked(since, until=None):
            ranking = rank(connection, Selection(), read_period(connection, since, until), RankingOptions())
            return ranking.since and ranking.since.isoformat()[:16], pytest.approx(ranking.gpu_hours)

        assert ranked("all") == (None, 5)
        assert ranked("2026-01-01T00:30", "2026-01-01T00:40") == ("2026-01-01T00:00", 1.5)
        assert ranked("2026-01-06T01:10") == ("2026-01-06T01:00", 2)
        assert ranked("2026-01-10T01:10") == ("2026-01-10T01:10", 1 / 3)
