"""No wrong clock destroys detail."""

import time

import pytest
import sqlalchemy as sa

from tests.support.batches import batch, send, use
from warpwatch.api.reports.periods import read_period
from warpwatch.api.reports.ranking import RankingOptions, rank
from warpwatch.api.reports.recent import use_in_minute
from warpwatch.api.store.db.state import write_state
from warpwatch.api.store.horizon import expect_history
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.retention import expire
from warpwatch.api.store.rollups.periods import HORIZON, Horizon, read_horizon
from warpwatch.api.store.usage.sums import Selection
from warpwatch.api.store.usage.tables import gpu_minutes
from warpwatch.core.answers.usage import Ranking
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, HOUR, MINUTE
from warpwatch.core.wire.batch import Upload

YEAR = 365 * DAY
NOW = (int(time.time()) // DAY + 1) * DAY + 10 * HOUR + 30 * MINUTE


@pytest.fixture
def serve_at(store, monkeypatch):
    """Set the clock, store the minute before it, and apply retention."""

    def run(moment, **flags):
        monkeypatch.setattr(time, "time", lambda: moment)
        add(store, moment - MINUTE)
        return expire(store, load_settings(**flags))

    return run


def add(store, at, minutes=1):
    ingest(store, [Upload(batches=[batch(use("w", minutes, at=at))])])


def minutes_kept(store):
    with store.read() as connection:
        return sorted(connection.scalars(sa.select(gpu_minutes.c.t).distinct()))


def ranked_minutes(store, since, until=None):
    with store.read() as connection:
        period = read_period(connection, since, until)
        return pytest.approx(rank(connection, Selection(), period, RankingOptions()).gpu_hours * 60)


@pytest.mark.parametrize("step_s", [3 * DAY, YEAR, 5 * YEAR, -YEAR])
def test_two_starts_under_a_wrong_clock_lose_no_minute(store, serve_at, step_s):
    for moment in (NOW, NOW + step_s, NOW + step_s + 5 * MINUTE, NOW + 10 * MINUTE, NOW + 20 * MINUTE):
        serve_at(moment)
    assert {NOW - MINUTE, NOW + 9 * MINUTE, NOW + 19 * MINUTE} <= set(minutes_kept(store))
    assert (ranked_minutes(store, "5m"), ranked_minutes(store, "7d"), ranked_minutes(store, "all")) == (
        1,
        3,
        5,
    )


def test_detail_still_expires_while_a_server_runs(store, serve_at):
    for hour in (0, 1, 2, 100, 101, 102, 103):
        horizon = serve_at(NOW + hour * HOUR, keep_minutes="3h")
    assert horizon.minutes == NOW + 90 * MINUTE  # the 98 hours of the pause do not count


@pytest.mark.parametrize("ahead_s", [YEAR, 5 * YEAR])
def test_a_horizon_that_was_pushed_into_the_future_comes_back(store, serve_at, ahead_s):
    pushed = (NOW + ahead_s) // DAY * DAY
    with store.write() as connection:
        write_state(connection, HORIZON, Horizon(pushed - 2 * DAY, pushed - 400 * DAY))
    add(store, pushed)
    for moment in (NOW, NOW + MINUTE, NOW + 2 * MINUTE):
        serve_at(moment)
    with store.read() as connection:
        assert [use.gpu_us for use in use_in_minute(connection, NOW + MINUTE).values()] == [60 * 10**6]
    assert ranked_minutes(store, "5m") == 3


def test_a_clock_that_is_behind_does_not_make_expired_minutes_seem_whole(store, serve_at):
    add(store, NOW - 10 * DAY, 20)
    horizon = serve_at(NOW)
    serve_at(NOW - YEAR)
    assert serve_at(NOW + MINUTE) == horizon
    assert ranked_minutes(store, str(NOW - 10 * DAY - MINUTE), str(NOW - 9 * DAY)) == 20


def test_a_host_whose_clock_is_ahead_ages_nothing_and_is_not_recent(store, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    add(store, NOW - 30 * DAY)
    for ahead_s in (40 * MINUTE, 3 * HOUR, YEAR):
        add(store, NOW + ahead_s, 5)
    expect_history(store, load_settings(), NOW - 30 * DAY, NOW + YEAR)
    expire(store, load_settings())
    assert minutes_kept(store)[0] == NOW - 30 * DAY
    assert (ranked_minutes(store, "5m"), ranked_minutes(store, "60d"), ranked_minutes(store, "all")) == (
        0,
        1,
        16,
    )


def test_a_file_that_runs_into_the_future_is_refused_whole(server, warpwatch, tmp_path):
    now = int(time.time())
    send(server, batch(use("old", 60)))
    rows = (f"{start + t},0,w,0.5" for start in (now - DAY, now + YEAR) for t in range(0, 600, 60))
    (tmp_path / "r.csv").write_text("\n".join(["timestamp,gpu,workflow,gpu_util", *rows, ""]))
    assert "in the future" in warpwatch("replay", tmp_path / "r.csv", check=False).stderr
    assert server.get("/workflows", Ranking, {"since": "all"}).gpu_hours == 1


def test_a_shortened_retention_says_what_it_removes(store, serve_at, caplog):
    add(store, NOW - 30 * DAY)
    serve_at(NOW)
    assert not caplog.records
    serve_at(NOW + MINUTE, keep_hours="10d")
    (message,) = caplog.messages
    with store.read() as connection:
        day = time.strftime("%Y-%m-%d", time.gmtime(read_horizon(connection).hours))
    assert f"keep_hours is now 10 d: deleting the rows by the hour before {day}" in message
