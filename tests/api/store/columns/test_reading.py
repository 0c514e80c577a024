"""What is kept in memory gives the same sums as plain SQL, whatever happens to the store."""

from contextlib import closing
from string import ascii_lowercase
from typing import get_args

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.batches import START, batch, use
from warpwatch.api.store.columns import blocks, fetching
from warpwatch.api.store.columns.groups import Groups, first_in_order
from warpwatch.api.store.columns.reading import read_rows
from warpwatch.api.store.columns.totals import GroupTotals, one_by_one
from warpwatch.api.store.db.database import Store
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.rollups.writing import add_rows, delete_rows
from warpwatch.api.store.usage import tables
from warpwatch.api.store.usage.labels import set_rules
from warpwatch.api.store.usage.naming import name_jobs, unnamed_jobs
from warpwatch.api.store.usage.revisions import revisions
from warpwatch.api.store.usage.sums import Among, Selection, totals_by
from warpwatch.core.answers.usage import Grouping, figures
from warpwatch.core.errors import TooLarge
from warpwatch.core.records import Owner
from warpwatch.core.rules import Rename, Rules
from warpwatch.core.times import DAY, HOUR, MINUTE
from warpwatch.core.wire.batch import Upload
from warpwatch.core.wire.naming import IMPORTED, Naming

SUMS = (tables.usage, tables.job_usage, tables.gpu_minutes, tables.coarse_usage)
minutes = st.sampled_from([0, 4, 59, 60, 1439, 1440, 10079, 10080]) | st.integers(0, 2 * 10080)
names = st.sampled_from(["a", "b", ""])
levels = st.sampled_from([None, 0, 0.04, 0.125, 0.4, 0.5, 0.95])
uses = st.builds(
    use,
    names,
    st.floats(0.01, 70),
    at=minutes.map(lambda minute: START + minute * MINUTE),
    gpu=st.sampled_from("01"),
    share=st.sampled_from([1, 1 / 7]),
    max_warps=st.sampled_from([48, 64]),
    **dict.fromkeys(("gpu_util", "sm_active", "sm_occupancy", "tensor_active", "dram_active"), levels),
    **dict.fromkeys(("user", "team", "package", "model", "cluster"), names),
)
batches = st.builds(
    lambda entries, host, coarse: batch(*entries, host=host, coarse=coarse),
    st.lists(uses, min_size=1, max_size=4),
    st.sampled_from("xy"),
    st.booleans(),
)
rules = st.sampled_from([Rules(), Rules(rename=[Rename("a", "b")]), Rules(teams={"a": "b"})])
periods = st.just(Period()) | st.lists(minutes, min_size=2, max_size=2, unique=True).map(
    lambda ends: Period(*(START + minute * MINUTE for minute in sorted(ends)))
)
selections = st.sampled_from(
    [
        Selection(team=""),
        Selection(model="a", cluster="b"),
        Selection(user="a"),
        Among(workflows=tuple(ascii_lowercase[1:])),
    ]
)


def assert_as_in_sql(store, selection, period, key, step=None):
    with store.read() as connection:
        expected = totals_by(connection, selection, period, [key], step=step)
        rows = read_rows(connection, selection, [period], by_job=key in ("host", "job"), step=step)
    groups = rows.group(key)
    totals = GroupTotals.of(rows, groups)
    found = zip(
        rows.records(groups.examples, key), totals.gpu_us.tolist(), one_by_one(figures(totals)), strict=True
    )
    assert {name: (us, own) for name, us, own in found} == {
        name: (each.gpu_us, figures(each)) for name, each in expected.items()
    }


def backup(store):
    with store.read() as connection:
        return {table: connection.execute(table.select()).all() for table in (*SUMS, revisions)}


def restore(store, saved):
    with store.write() as connection:
        for table, rows in saved.items():
            delete_rows(connection, table, [])
            if table is not revisions:
                add_rows(connection, table, map(tuple, rows))
            elif rows:
                connection.execute(table.insert(), [dict(row._mapping) for row in rows])


@settings(max_examples=6)
@example(
    steps=[
        batch(use("a", user="a"), use("b", gpu="1")),
        "backup",
        Rules(rename=[Rename("a", "b")]),
        batch(use("b", at=START + 2 * HOUR), coarse=True),
        Rules(),
        "restore",
        batch(use("a", 30, at=START + HOUR)),
    ],
    asked=[(Period(), "workflow"), (Period(START + 7 * MINUTE, START + 131 * MINUTE), "host")],
    selection=Selection(team=""),
)
@given(
    steps=st.lists(
        batches | batches | rules | st.sampled_from(["backup", "restore"]), min_size=3, max_size=6
    ),
    asked=st.lists(st.tuples(periods, st.sampled_from([*get_args(Grouping), "job"])), min_size=2, max_size=2),
    selection=selections,
)
def test_sums_stay_exact_under_late_batches_rules_and_restores_by_another_server(
    store, steps, asked, selection
):
    restore(store, saved := dict.fromkeys((*SUMS, revisions), ()))
    with closing(Store(store.engine.url)) as other:
        for step in steps:
            if step == "backup":
                saved = backup(other)
            elif step == "restore":
                restore(other, saved)
            elif isinstance(step, Rules):
                set_rules(other, step)
            else:
                ingest(other, [Upload(batches=[step])])
            for period, key in asked:
                assert_as_in_sql(store, Selection(), period, key)
            assert_as_in_sql(store, selection, *asked[0])
            assert_as_in_sql(store, Selection(), asked[1][0], "t", step=DAY)


def hours_by(store, key, period=Period()):  # noqa: B008
    with store.read() as connection:
        rows = read_rows(connection, Selection(), [period], by_job=key == "host")
    groups = rows.group(key)
    return dict(zip(rows.values(key, groups.examples), groups.sum(rows["gpu_us"]) / 3.6e9, strict=True))


def test_naming_imported_jobs_is_seen_at_once(store):
    charge, *rest = use("77", job="77", scheduler="slurm")
    ingest(store, [Upload(batches=[batch((replace(charge, source=IMPORTED), *rest), origin="imported")])])
    periods = Period(), Period(START + MINUTE, START + 31 * MINUTE)
    assert [hours_by(store, "workflow", each) for each in periods] == [{"77": 1}, {"77": 0.5}]
    with store.write() as connection:
        [job] = unnamed_jobs(connection, 0)
        assert name_jobs(connection, [Naming(job.labels, Owner(workflow="train", job="77"))]) == 1
    assert [hours_by(store, "workflow", each) for each in periods] == [{"train": 1}, {"train": 0.5}]


def test_only_steps_that_changed_are_read_again(store, monkeypatch):
    ingest(store, [Upload(batches=[batch(*(use("w", at=START + day * DAY) for day in (0, 1, 2, 900)))])])
    loaded, load = [], blocks.load_block
    monkeypatch.setattr(blocks, "load_block", lambda *given: loaded.append(given[-1]) or load(*given))
    assert hours_by(store, "host") == {"node1": 4}
    assert loaded == [START + day * DAY for day in (0, 1, 2, 900)]
    ingest(store, [Upload(batches=[batch(use("w", at=START + DAY + HOUR), host="late")])])
    assert hours_by(store, "host") == {"node1": 4, "late": 1}
    assert loaded[4:] == [START + DAY]


def test_memory_is_bounded_and_a_sum_never_overflows(store, monkeypatch):
    ingest(store, [Upload(batches=[batch(*(use("w", at=START + day * DAY) for day in range(5)))])])
    monkeypatch.setattr(blocks, "MOST_BYTES", 2500)
    assert hours_by(store, "host") == {"node1": 5}
    assert len(blocks._by_engine[store.engine]._kept) == 2
    with monkeypatch.context() as patch, pytest.raises(TooLarge, match="limit of 4 rows"):
        patch.setattr(fetching, "MOST_ROWS", 4)
        hours_by(store, "host")
    with store.write() as connection:
        rows = [row._asdict() | {"gpu_us": 2**61} for row in connection.execute(tables.usage.select())]
        add_rows(connection, tables.usage, (tuple(row.values()) for row in rows))
    with pytest.raises(TooLarge, match="GPU hours"):
        hours_by(store, "workflow", Period(START, START + 5 * DAY))


codes = st.sampled_from([0, 1, 2, 2**40])


@given(st.lists(st.tuples(codes, codes, codes), max_size=20))
def test_rows_are_grouped_in_the_order_of_their_codes(rows):
    groups = Groups.by(*np.array(rows, np.int64).reshape(-1, 3).T)
    different = sorted(set(rows))
    assert groups.of_rows.tolist() == [different.index(row) for row in rows]
    assert [rows[place] for place in groups.examples] == different


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), max_size=20), st.integers(0, 25))
def test_the_first_of_an_order_are_those_of_a_whole_sort(sizes, count):
    columns, numbers = list(np.array(sizes).reshape(-1, 2).T), range(len(sizes))
    expected = sorted(numbers, key=lambda number: (-sizes[number][0], -sizes[number][1], str(number)))
    assert first_in_order(np.array(numbers, int), columns, str, count) == expected[:count]
