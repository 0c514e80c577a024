"""A rollup that is declared over an existing store changes no answer, before, while or after it is filled."""

import threading

import pytest
import sqlalchemy as sa

from tests.support.batches import START, batch, use
from warpwatch.api.store.caches.rows import CACHE_SUMS, cache_ranks
from warpwatch.api.store.caches.sums import Scope, rows_in
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.retention import backfill, expire
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.usage.sums import Selection, totals_by
from warpwatch.api.store.usage.tables import BY_JOB, BY_LABELS, job_usage, usage
from warpwatch.core.errors import Unavailable
from warpwatch.core.records import Owner
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, HOUR, MINUTE, WEEK
from warpwatch.core.wire.batch import Upload
from warpwatch.core.wire.cache import CacheRow, TableReport

LAST_DAY = START + 90 * DAY
PERIODS = (
    Period(),
    Period(START + 3 * DAY, LAST_DAY + 47 * MINUTE),
    Period(LAST_DAY + 7 * MINUTE, LAST_DAY + DAY),
)
NEW_STEPS = [
    (BY_LABELS, 4 * WEEK, "forever"),
    (BY_LABELS, 12 * HOUR, "forever"),  # whose finer rows have expired for the oldest days
    (BY_LABELS, 15 * MINUTE, "minutes"),
    (BY_JOB, 5 * MINUTE, "minutes"),  # from another table, and from coarse samples
    (BY_JOB, WEEK, "forever"),
    (CACHE_SUMS[0], WEEK, "forever"),
]


def add(store, day, host="node1"):
    at = START + day * DAY
    uses = use("a", 70, at=at, sm_active=0.25), use("b", 10, at=at + 180, gpu="1", memory_used_mib=9.0)
    counts = [
        CacheRow(
            minute=at,
            owner=Owner(workflow="a"),
            tables=[TableReport(name="t", elapsed_us=1, tiers={"l1": (3, 1)})],
        )
    ]
    long = use("c", 5, at=at + 120, gpu="2", gpu_util=0.7), use("c", 30, at=at + 420, gpu="2", gpu_util=0.1)
    ingest(
        store,
        [Upload(batches=[batch(*uses, host=host, caches=counts), batch(*long, host=host, coarse=True)])],
    )


def answers(store):
    with store.read() as connection:
        found = [
            {
                key: (totals.gpu_us, totals.sums)
                for key, totals in totals_by(connection, selection, period, keys).items()
            }
            for period in PERIODS
            for selection, keys in ((Selection(), ["workflow"]), (Selection(workflow="c"), ["job"]))
        ]
        hits = sa.func.sum(rows_in(connection, cache_ranks, Scope(Selection()), Period()).c.l1_hits)
        return found, connection.scalar(sa.select(hits))


def time_in(store, table, step):
    with store.read() as connection:
        return connection.scalar(sa.select(sa.func.sum(table.c.gpu_us)).where(table.c.step == step))


def declare(monkeypatch):
    for sums, step, keep in NEW_STEPS:
        monkeypatch.setattr(sums, "steps", {**sums.steps, step: keep})


def test_every_answer_is_the_same_before_during_and_after(store, monkeypatch):
    for day in (0, 1, 30, 89, 90):
        add(store, day)
    expire(store, load_settings(keep_hours="70d"))
    assert not backfill(store)
    before = answers(store)
    assert before[0][0]["a",][0] == 5 * 70 * 60e6
    assert before[1] == 15

    declare(monkeypatch)
    rounds = 0
    while True:
        assert answers(store) == before
        rounds += 1
        if not backfill(store):
            break
    assert rounds > 20
    for table, step in ((usage, 4 * WEEK), (job_usage, WEEK)):
        assert time_in(store, table, step) == time_in(store, table, DAY)
    assert time_in(store, usage, 12 * HOUR) == 3 * 115 * 60e6
    assert time_in(store, job_usage, 5 * MINUTE) == time_in(store, usage, 5 * MINUTE) == 2 * 85 * 60e6


def test_time_that_arrives_meanwhile_counts_once(store, monkeypatch):
    days = [0, 30, 60, 89, 90]
    for day in days:
        add(store, day)
    declare(monkeypatch)
    late = threading.Thread(target=lambda: [add(store, day, f"late{n}") for n in range(6) for day in days])
    late.start()
    while backfill(store):
        pass
    late.join()
    add(store, -40)
    held_us = (7 * len(days) + 1) * 115 * 60e6
    for table, step in ((usage, 4 * WEEK), (usage, 12 * HOUR), (job_usage, WEEK)):
        assert time_in(store, table, step) == held_us
    found, hits = answers(store)
    assert (sum(gpu_us for gpu_us, _ in found[0].values()), hits) == (held_us, 3 * (7 * len(days) + 1))


def test_a_server_that_lacks_a_rollup_stores_nothing(store, monkeypatch):
    with monkeypatch.context() as newer:
        declare(newer)
        backfill(store)
    with pytest.raises(Unavailable, match="upgrade this server"):
        add(store, 0)
