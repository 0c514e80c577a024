"""Old and coarse data takes few rows, and gives the answers that its minutes would."""

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.batches import START, batch, use
from warpwatch.api.store.horizon import expect_history
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.retention import expire
from warpwatch.api.store.rollups.periods import Horizon, Period, read_horizon
from warpwatch.api.store.rollups.writing import delete_rows
from warpwatch.api.store.usage import tables
from warpwatch.api.store.usage.sums import Selection, totals_by
from warpwatch.core.answers.usage import Ranking, WorkflowDetail
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, HOUR, MINUTE
from warpwatch.core.wire.batch import Upload

SUMS = (tables.usage, tables.job_usage, tables.gpu_minutes, tables.coarse_usage)
minutes = st.sampled_from([0, 55, 60, 1435, 1440]) | st.integers(0, 3000)
samples = st.tuples(
    minutes, st.sampled_from([1, 2, 5, 7, 30, 60, 61, 1440, 1500]), st.sampled_from([1, 1 / 7])
)


def counts(store):
    with store.read() as connection:
        return [connection.scalar(sa.select(sa.func.count()).select_from(table)) for table in SUMS]


@settings(max_examples=10)
@given(
    given=st.lists(samples, min_size=1, max_size=4),
    ends=st.lists(minutes, min_size=2, max_size=2, unique=True),
)
def test_a_long_sample_is_shared_out_by_time_in_every_period_and_step(store, given, ends):
    with store.write() as connection:
        for table in SUMS:
            delete_rows(connection, table, [])
    uses = [
        use("w", length, at=START + first * MINUTE, gpu=str(gpu), share=share, sm_active=0.3)
        for gpu, (first, length, share) in enumerate(given)
    ]
    ingest(store, [Upload(batches=[batch(*uses, coarse=True)])])
    first, last = sorted(ends)
    inside = sum(max(0, min(last, at + length) - max(first, at)) * share for at, length, share in given)
    start, end = START + first * MINUTE, START + last * MINUTE
    with store.read() as connection:

        def held_us(period, keys, step=None):
            return sum(
                each.gpu_us for each in totals_by(connection, Selection(), period, keys, step=step).values()
            )

        found = {held_us(Period(start, end), [key]) for key in ("workflow", "job", "gpu")}
        found |= {
            held_us(Period(start, end), ["t"], step)
            for step in (MINUTE if last - first < 400 else 10 * MINUTE, HOUR, DAY)
        }
        [part] = found
        assert part == pytest.approx(inside * 60e6, abs=8)
        rest = held_us(Period(0, start), []) + held_us(Period(start=end), [])
        assert part + rest == held_us(Period(), []) == sum(entry[3] for entry in uses)


def test_a_month_of_half_hours_takes_no_more_rows_than_it_has_steps(store, warpwatch, server, tmp_path):
    steps = 30 * 48
    rows = (f"{START + 420 + n * 1800},{gpu},w{gpu},0.25\n" for n in range(steps + 1) for gpu in range(2))
    (tmp_path / "r.csv").write_text("timestamp,gpu,workflow,sm_active\n" + "".join(rows))
    warpwatch("replay", tmp_path / "r.csv")
    _, _, by_minute, coarse = counts(store)
    assert by_minute == 0
    assert coarse <= 2 * 2 * 50  # the last two days
    assert sum(counts(store)) < 2 * steps * 1.3
    assert server.get("/workflows", Ranking, {"since": "all"}).gpu_hours == 2 * 720
    recent = {"since": "2026-01-30T10:03", "until": "2026-01-30T11:14"}
    series = server.get("/workflows/w0", WorkflowDetail, recent).series
    assert [(point.gpus, point.sm_efficiency) for point in series] == [(1, 0.25)] * 71


def test_only_a_load_longer_than_retention_moves_the_horizon(store):
    def after(oldest, newest, **flags):
        expect_history(store, load_settings(**flags), oldest, newest)
        with store.read() as connection:
            return read_horizon(connection)

    assert after(START, START + DAY) == Horizon()
    expire(store, load_settings(keep_minutes="10d"))
    assert after(START, START + 9 * DAY) == Horizon()  # the server's setting outranks a shorter one
    assert after(START, START + 30 * DAY) == Horizon(START + 20 * DAY, 0)


def test_coarse_samples_expire_and_their_hours_stay(store):
    uses = [
        use("w", length, at=START + day * DAY, gpu=str(length)) for day in (0, 5, 9) for length in (30, 1440)
    ]
    ingest(store, [Upload(batches=[batch(*uses, coarse=True)])])
    expire(store, load_settings(keep_minutes="2d", keep_hours="6d"))
    with store.read() as connection:
        kept = connection.execute(sa.select(tables.coarse_usage.c.t, tables.coarse_usage.c.minutes)).all()
        assert totals_by(connection, Selection(), Period(), [])[()].gpu_hours == 3 * 24.5
    assert sorted(((t - START) // DAY, length) for t, length in kept) == [(5, 1440), (9, 30), (9, 1440)]


def test_the_largest_sample_is_kept_beside_the_sums(store):
    old_daemon = batch(use("w", 1, at=START + HOUR, memory_used_mib=900.0))
    old_daemon.rows[0].peaks = ()
    spike = use("w", 0.1, memory_used_mib=70_000.0), use("w", 0.9, at=START + 6, memory_used_mib=100.0)
    for sent in (batch(*spike), old_daemon):
        ingest(store, [Upload(batches=[sent])])
    rows = tables.job_usage.c
    with store.read() as connection:
        peaks = connection.execute(
            sa.select(rows.step, rows.peak_memory_used_mib).order_by(rows.step, rows.t)
        ).all()
    assert list(map(tuple, peaks)) == [(HOUR, 70_000), (HOUR, 900), (DAY, 70_000)]
