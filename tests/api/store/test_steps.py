"""The rows between minutes and days, and the statements that are kept between queries."""

import sqlalchemy as sa

from tests.support.batches import START, batch, use
from warpwatch.api.reports.ranking import RankingOptions, rank
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.retention import expire
from warpwatch.api.store.rollups.definition import FIVE_MINUTES
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.usage.sums import Selection
from warpwatch.api.store.usage.tables import usage
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, HOUR, MINUTE
from warpwatch.core.wire.batch import Upload


def add(store, *uses):
    ingest(store, [Upload(batches=[batch(*uses)])])


def ranked(store, period, **options):
    with store.read() as connection:
        return rank(connection, Selection(), period, RankingOptions(below=None, **options))


def test_a_ragged_period_counts_each_minute_once_and_sees_late_data(store):
    period = Period(START + 5 * HOUR + 43 * MINUTE, START + 13 * HOUR + 17 * MINUTE)
    for gpus in (1, 2):
        add(store, use("w", 14 * 60, gpu=str(gpus), gpu_util=0.5))
        [row] = ranked(store, period).rows
        assert (round(row.gpu_hours * HOUR), row.gpu_util) == (gpus * (period.end - period.start), 0.5)


def test_five_minutes_expire_with_the_minutes_and_six_hours_with_the_hours(store):
    add(store, *(use("w", 30, at=START + day * DAY + HOUR) for day in (0, 5, 9)))
    expire(store, load_settings(keep_minutes="2d", keep_hours="6d"))
    add(store, use("late", 30, at=START))
    with store.read() as connection:
        oldest = dict(
            connection.execute(sa.select(usage.c.step, sa.func.min(usage.c.t)).group_by("step")).all()
        )
    assert (oldest[FIVE_MINUTES], oldest[6 * HOUR]) == (START + 9 * DAY + HOUR, START + 5 * DAY)


def test_a_group_names_its_user_or_team_only_if_it_has_just_one(store):
    odd = 'q"\\ é,😀'
    add(store, *(use(odd, gpu=user, user=user, team=odd, sm_active=0.5) for user in ("a", "b", "c")))
    [row] = ranked(store, Period()).rows
    assert (row.name, row.user, row.team, row.sources) == (odd, None, odd, ["gpm"])
    assert [row.user for row in ranked(store, Period(), by="user").rows] == ["a", "b", "c"]
