import json
import time

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from tests.support.batches import START, batch, send, use
from tests.support.caches import row, table
from warpwatch.api.reports.caches import describe_caches
from warpwatch.api.reports.periods import read_period
from warpwatch.api.store.caches import rows as cache_rows
from warpwatch.api.store.caches.sums import miss_cost
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.retention import expire
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.usage.labels import set_rules
from warpwatch.api.store.usage.sums import Selection
from warpwatch.cli.commands.cache.group import app
from warpwatch.core.answers.caches import Caches
from warpwatch.core.errors import BadInput, NotFound
from warpwatch.core.rules import Rename, Rules
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, HOUR
from warpwatch.core.wire.batch import Upload
from warpwatch.core.wire.cache import MAX_COUNT, Reuse

CURVE = Reuse(lookups=1000, first_sightings=20, reuses=[0] * 80 + [900] + [0] * 7 + [80], sample_rate=1)


def put(store, *batches):
    ingest(store, [Upload(batches=list(batches))])


def ask(store, period=Period(), options=None, **filters):  # noqa: B008
    with store.read() as connection:
        return describe_caches(connection, Selection(**filters), period, **options or {})


@pytest.fixture
def fleet():
    """Two ranks of `ads` report in minutes 10 and 12, when its GPU is poorly used."""
    rows = [
        row(START + 600, table("user", l1=(900, 100), dram=(90, 10), miss_s=6, row_bytes=64, curve=CURVE)),
        row(START + 720, table("user", l1=(0, 10), dram=(0, 10), miss_s=12)),
        row(START + 720, table("a+b", l1=(50, 50), tables=["a", "b"], tbe_id=1024, default_rows=7), rank=1),
        row(START + 720, table("user", l1=(1, 1)), workflow="search"),
    ]
    uses = [use("ads", 1, at=START + 60 * m, sm_active={10: 0.2, 12: 0.4}.get(m, 0.9)) for m in range(20)]
    return batch(*uses), batch(caches=rows)


def test_rates_come_from_sums_and_stand_beside_the_same_minutes(store, fleet):
    put(store, *fleet)
    put(store, fleet[1])  # sent again
    answer = ask(store, workflow="ads")
    user, pair = answer.rows
    assert (user.name, user.tables, user.ranks, user.lookups) == ("user", ["user"], 1, 1010)
    assert (user.l1_hit_rate, user.dram_hit_rate, user.overall_hit_rate) == (900 / 1010, 90 / 110, 990 / 1010)
    assert (user.stages[0].name, user.stages[0].mean_ms) == ("miss", 90)
    assert (user.curve.rows, user.curve.bytes, user.curve.best_hit_rate) == (2048, 2048 * 64, 0.98)
    assert (pair.tables, pair.dram_hit_rate, pair.overall_hit_rate, pair.curve) == (
        ["a", "b"],
        None,
        0.5,
        None,
    )
    whole = answer.aggregate
    assert (whole.tables, whole.jobs, whole.ranks, whole.default_rows) == (["a", "b", "user"], 1, 2, 7)
    assert (whole.l1_hit_rate, whole.overall_hit_rate, whole.ssd_hit_rate) == (950 / 1110, 1040 / 1110, None)
    assert (answer.sm_efficiency, answer.miss_time_share) == (pytest.approx(0.3), 18 / 180)
    assert [point.sm_efficiency for point in answer.series] == pytest.approx([0.2, 0.4])
    assert answer.metrics == pytest.approx(
        {
            "ssd_tbe.prefetch.l1_hit_rate_pct": 95000 / 1110,
            "dram_kv.hit_rate_pct": 9000 / 110,
            "ssd_tbe.prefetch.tbe_id0.l1_hit_rate_pct": 90000 / 1010,
            "dram_kv.tbe_id0.hit_rate_pct": 9000 / 110,
            "dram_kv.perf.get.tbe_id0.dram_read_hit_count": 90,
            "dram_kv.perf.get.tbe_id0.dram_read_miss_count": 20,
            "ssd_tbe.prefetch.tbe_id1024.l1_hit_rate_pct": 50,
        }
    )


def test_filters_periods_and_pages(store, fleet):
    put(store, *fleet, batch(use("quiet")))
    assert [(each.workflow, each.name) for each in ask(store).rows][1:] == [
        ("ads", "a+b"),
        ("search", "user"),
    ]
    assert [each.name for each in ask(store, options={"rank": 1}, job="ads-1", host="node1").rows] == ["a+b"]
    assert ask(store, Period(START, START + 660), workflow="ads").aggregate.lookups == 1000
    paged = ask(store, options={"limit": 1, "offset": 1, "target": 0.99}, workflow="ads")
    assert (paged.total, len(paged.rows), paged.aggregate.lookups) == (2, 1, 1110)
    assert ask(store, workflow="search").sm_efficiency is None
    assert ask(store, workflow="quiet").rows == ask(store, Period(START + DAY), workflow="ads").rows == []
    with pytest.raises(NotFound, match="did you mean 'ads'"):
        ask(store, workflow="adds")
    with store.read() as connection:
        assert miss_cost(connection, Selection(workflow="ads"), Period()) == pytest.approx((160 / 1110, 0.1))
        assert miss_cost(connection, Selection(workflow="search"), Period()) == (0.5, None)
        assert miss_cost(connection, Selection(workflow="quiet"), Period()) is None


def test_a_rename_joins_history(store, fleet):
    put(store, *fleet)
    set_rules(store, Rules(rename=[Rename("ads|search", "rec")]))
    user = ask(store, workflow="rec").rows[0]
    assert (user.lookups, user.jobs, user.ranks) == (1012, 2, 2)


def test_a_job_under_two_label_sets_counts_once(store):
    put(store, batch(caches=[row(START, table("t", l1=(1, 1)), package=name) for name in ("", "late")]))
    (only,) = ask(store).rows
    assert (only.lookups, only.jobs, only.ranks) == (4, 1, 1)


def test_overall_hits_are_right_when_jobs_differ_in_their_tiers(store):
    rows = [
        row(START, table("t", l1=(5, 5)), job="old"),
        row(START, table("t", l1=(5, 5), dram=(4, 1)), job="new"),
    ]
    put(store, batch(caches=rows))
    assert ask(store).rows[0].overall_hit_rate == 14 / 20


def test_old_detail_expires_and_totals_stay_even_without_gpus(store):
    now = int(time.time()) // HOUR * HOUR
    ages = (500 * DAY, 10 * DAY, 0)
    put(
        store,
        batch(
            caches=[row(now - age, table("t", l1=(3, 1), miss_s=1, curve=CURVE), rank=age) for age in ages]
        ),
    )
    expire(store, load_settings())
    with store.read() as connection:
        for sums in (each.table for each in cache_rows.CACHE_SUMS):
            spans = connection.execute(sa.select(sums.c.step, sa.func.count()).group_by(sums.c.step)).all()
            assert dict(spans) == {60: 1, HOUR: 2, DAY: 3}
        periods = [read_period(connection, since) for since in ("all", "11d", "2h")]
    assert [ask(store, period).aggregate.lookups for period in periods] == [12, 8, 4]
    assert ask(store).rows[0].curve.lookups == 2000
    assert [len(ask(store, period).series) for period in periods] == [3, 2, 1]


def test_absurd_counts_and_names_break_nothing(store):
    odd = table("x\x00'\"\\{", l1=(MAX_COUNT, MAX_COUNT), stages={"s\x00": (0, 1)}, tables=["\x00", "\\"])
    odd.curve = Reuse(1, MAX_COUNT, [], 1e-12)
    for _ in range(2):
        put(store, batch(caches=[row(START, odd, odd, workflow="w\x00", rank=None)]))
    (stored,) = ask(store).rows
    assert (stored.name, stored.tables, stored.l1_hit_rate) == ("x\ufffd'\"\\{", ["\\", "\ufffd"], 0.5)
    assert stored.curve.best_hit_rate == 0


def test_the_route_and_the_command(server, fleet):
    send(server, *fleet)
    answer = server.get("/caches", dict, {"workflow": "ads", "since": "all"})
    with pytest.raises(BadInput):
        server.get("/caches", Caches, {"target": 2})

    def stats(*words):
        return CliRunner().invoke(app, ["stats", *words], catch_exceptions=False).stdout

    assert json.loads(stats("ads", "--since", "all", "--json")) == answer
    lines = [" ".join(line.split()) for line in stats("ads", "--since", "all").splitlines()]
    assert "SM efficiency was 30.0% and misses took 10.0%" in lines[1]
    assert lines[3:7] == [
        "CACHE TABLES RANKS LOOKUPS L1 DRAM SSD OVERALL miss",
        "user 1 1 1,010 89.1% 81.8% - 98.0% 90 ms",
        "a+b 2 1 100 50.0% - - 50.0% -",
        "(all) 3 2 1,110 85.6% 81.8% - 93.7% 90 ms",
    ]
    assert lines[-1] == "user: 95% hits need about 128 KiB (2,048 rows) a rank."
    assert "99% hits are unreachable" in stats("--since", "all", "--target", "99")
    assert "No cache counters" in stats("ads", "--since", "1h")
