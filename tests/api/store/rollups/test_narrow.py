"""Whatever lies behind a table of sums, readers get the very numbers that were added."""

from collections import defaultdict
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
import sqlalchemy as sa
from alembic import command, config
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.batches import START
from warpwatch.api.store import migrations
from warpwatch.api.store.db.database import Store, database_url
from warpwatch.api.store.db.engines import open_engine
from warpwatch.api.store.db.upsert import upsert
from warpwatch.api.store.rollups.definition import SUM, merges_of
from warpwatch.api.store.rollups.writing import add_rows, delete_rows, merged, stored_amounts
from warpwatch.api.store.usage.partitions import add_partitions
from warpwatch.api.store.usage.tables import gpu_minutes, job_gpus, job_usage, usage
from warpwatch.core.figures.metrics import BY_NAME, NAMES
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY, HOUR

TABLES = (gpu_minutes, job_usage, usage, job_gpus)
EDGES = (0, 0, 1, -1, 2**30, 2**31 - 1, 2**31, -(2**31) - 1, 10**15)
KEYS = {
    "step": [HOUR],
    "t": [START, START + DAY],
    "labels": [2**63 - 1],
    "job": [0],
    "host": ["a", 'b"\\,{}'],
    "gpu": ["", "NULL", "GPU-%s"],
    "measured": [0b100101, 2 ** len(NAMES) - 1],
}


def some_rows(table, random):
    """Rows by their keys, which often meet those of another call."""
    rows = {}
    for _ in range(6):
        key = {name: random.choice(KEYS[name]) for name in table.primary_key.columns.keys()}  # noqa: SIM118
        rows[tuple(key.values())] = [
            random.choice((None, 0, 1440))
            if merge is not SUM
            else random.choice(EDGES)
            if name not in BY_NAME or key["measured"] >> BY_NAME[name].id & 1
            else None
            for name, merge in merges_of(table).items()
        ]
    return rows


def whole(rows):
    return [(*key, *amounts) for key, amounts in rows.items()]


def read(connection, table):
    return sorted(map(tuple, connection.execute(table.select())))


@settings(max_examples=8)
@given(random=st.randoms(use_true_random=True))
def test_sums_of_any_size_add_up_in_one_row_for_each_key(store, random):
    add_partitions(store, KEYS["t"])
    with store.write() as connection:
        for table in TABLES:
            delete_rows(connection, table, [])
            parts = defaultdict(list)
            for rows in (some_rows(table, random) for _ in range(4)):
                add_rows(connection, table, whole(rows))
                for key, amounts in rows.items():
                    parts[key].append(amounts)
            sums = {key: tuple(merged(each, list(merges_of(table).values()))) for key, each in parts.items()}
            assert read(connection, table) == sorted(whole(sums))
            if table is gpu_minutes:
                wanted = list(some_rows(table, random))
                found = stored_amounts(connection, table, wanted, 12)
                assert found == {key: sums[key][:12] for key in wanted if key in sums}

            delete_rows(connection, table, [table.c.gpu_us == 0])
            place = table.columns.keys().index("gpu_us")
            assert read(connection, table) == sorted(row for row in whole(sums) if row[place])


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_stored_rows_are_the_same_after_they_are_narrowed(database):
    random, url = Random(1), database_url(load_settings())
    rows = {table: whole(some_rows(table, random)) for table in TABLES}
    engine = open_engine(url)
    with engine.begin() as connection:
        older = config.Config(attributes={"connection": connection})
        older.set_main_option("script_location", str(Path(migrations.__file__).parent))
        connection.exec_driver_sql("SET LOCAL citus.multi_shard_modify_mode = 'sequential'")
        command.upgrade(older, "0011")
        for t in KEYS["t"]:
            connection.exec_driver_sql(
                f"CREATE TABLE gpu_minutes_{t // DAY} PARTITION OF gpu_minutes FOR VALUES FROM ({t}) TO ({t + DAY})"
            )
        for table in TABLES:
            upsert(connection, table, rows[table])
    engine.dispose()

    with closing(Store(url)) as store:
        add_partitions(store, KEYS["t"])  # which finds them there
        with store.read() as connection:
            assert {table: read(connection, table) for table in TABLES} == {
                table: sorted(each) for table, each in rows.items()
            }
            assert connection.scalar(sa.text("SELECT count(*) FROM job_days")) == 0
