import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.caches import lru_counts
from warpwatch.core.errors import BadInput, TooLarge
from warpwatch.workloads.cache import key_columns
from warpwatch.workloads.cache.key_log import KeyLog, TableLog, read_key_log
from warpwatch.workloads.cache.sizing import Question, size_caches

KEYS = np.random.default_rng(0).integers(0, 40, (12, 2, 6)) * 10**17  # batches, tables, keys
LONG = [(batch, f"t{table}", int(key)) for (batch, table, _), key in np.ndenumerate(KEYS)]
SAMPLES = KEYS.transpose(0, 2, 1).reshape(-1, 2)


def hits_and_lookups(batches, rows, warmup=0):
    return tuple(map(sum, zip(*lru_counts(batches, rows)[warmup:], strict=True)))


def figures(path, **options):
    sizing = size_caches(read_key_log(path, **options), Question(cache_rows=15))
    return [(table.hits, table.lookups) for table in sizing.tables]


EXPECTED = [hits_and_lookups(KEYS[:, table], 15) for table in range(2)]


@given(
    st.lists(st.lists(st.integers(-3, 12), min_size=1, max_size=8).map(np.array), min_size=2, max_size=20),
    st.integers(0, 17),
    st.integers(0, 1),
    st.integers(1, 100),
)
def test_every_figure_is_a_plain_lrus(batches, rows, warmup, per_cent):
    log = TableLog(np.concatenate(batches), np.arange(len(batches)).repeat(list(map(len, batches))) * 3)
    (table,) = size_caches(
        KeyLog({"t": log}, ""), Question(per_cent / 100, rows, warmup_batches=warmup)
    ).tables
    assert (table.hits, table.lookups) == hits_and_lookups(batches, rows, warmup)
    rates = [hits_and_lookups(batches, size, warmup)[0] / table.lookups for size in range(17)]
    assert all(point.hit_rate == rates[point.rows] for point in table.curve.points)
    assert table.curve.rows == next((size for size in range(17) if rates[size] >= per_cent / 100), None)


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("batch,table,key\n" + lines(LONG), {}),
        ("\ufeffKeys of the ads model\n\nStep;Table Name;Key\n" + lines(LONG, ";") + ";;\n", {}),
        ("batch  table  key\n" + lines(sorted(LONG, key=lambda row: (row[1], str(row[0]))), "  "), {}),
        ("table\tkey\n" + lines([(table, f"k{key:x}") for _, table, key in LONG], "\t"), {"batch_rows": 6}),
        (
            "table,keys\n"
            + lines((t, f'"{keys.tolist()}"') for batch in KEYS for t, keys in enumerate(batch)),
            {},
        ),
        ("user,item,price\n" + lines([*row, 0.5] for row in SAMPLES), {"batch_rows": 6}),
        (lines(SAMPLES, " "), {"batch_rows": 6, "axes": "key,table"}),
    ],
    ids=["plain", "spreadsheet", "sorted as text", "text keys", "lists", "wide", "no header"],
)
def test_text_with_tables(tmp_path, text, options):
    (path := tmp_path / "keys.txt").write_text(text)
    assert figures(path, **options) == EXPECTED


def test_text_with_a_batch_or_a_key_on_each_line(tmp_path):
    (packed := tmp_path / "keys.gz").write_bytes(gzip.compress(lines(KEYS[:, 0], " ").encode()))
    (plain := tmp_path / "keys").write_text(
        "My keys\n" + lines(KEYS[:, 0].reshape(-1, 1).astype(np.uint64) + np.uint64(2**63))
    )
    assert figures(packed) == figures(plain, batch_rows=6) == EXPECTED[:1]


def test_text_that_numpy_wrote_as_floats(tmp_path):
    np.savetxt(path := tmp_path / "keys.txt", KEYS[:, 0] // 10**9)
    assert figures(path) == EXPECTED[:1]


def test_numpy(tmp_path):
    records = np.array(LONG, [("batch", int), ("table", "U2"), ("key", int)])
    np.save(tmp_path / "cube.npy", KEYS)
    np.save(tmp_path / "records.npy", records)
    np.savez(tmp_path / "tables.npz", user=KEYS[:, 0], item=KEYS[:, 1])
    np.savez(tmp_path / "columns.npz", **{name: records[name] for name in records.dtype.names})
    assert [figures(path) for path in tmp_path.iterdir()] == [EXPECTED] * 4
    np.save(path := tmp_path / "samples.npy", SAMPLES)
    assert figures(path, batch_rows=6, axes="key,table") == EXPECTED
    np.save(path, KEYS.astype(float))
    with pytest.raises(BadInput, match="not exact integers"):
        figures(path)
    np.save(path, np.array([[1], [2, 3]], object))
    with pytest.raises(BadInput, match="objects"):
        figures(path)


def test_parquet(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    long = arrow.table(list(zip(*LONG, strict=True)), ["batch", "table", "key"])
    lists = arrow.table({"table": ["a", "b"] * 13, "keys": [*KEYS.reshape(-1, 6).tolist(), None, []]})
    wide = arrow.table({"user": [*SAMPLES[:, 0], None], "item": [*SAMPLES[:, 1], None], "price": [0.5] * 73})
    for table in (long, lists, wide):
        parquet.write_table(table, path := tmp_path / "keys.parquet", row_group_size=7)
        assert figures(path, batch_rows=6) == EXPECTED
    parquet.write_to_dataset(long, tmp_path / "folder", ["table"])
    assert figures(tmp_path / "folder") == EXPECTED
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(BadInput, match="as Parquet"):
        figures(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no keys"),
        ("0,1,5\n0,2,7\n", "could be columns or a batch's keys"),
        ("1 2 3 4\n5 six 7 8\n", "line 2 has something other"),
        ("batch,key\n0,5\n0,1.23457E+18\n", "1.23457E.18', which is no key"),
        ("batch,key\n0,5\n\n0\n", "line 4 has 1 cells"),
        ("batch,key\n0,5\n1,5\n0,6\n", "batch 0 of table keys comes back"),
        ("batch,key\n0,5\n,6\n", "empty cells"),
        ("batch,key\n0,5\nn/a,6\n1,5\n2,5\n", "batch 'n/a' is no number"),
        ("table,row\na,5\n", "is called `key`"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "keys.csv").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read_key_log(path)


def test_a_log_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(key_columns, "MAX_KEYS", 100)
    np.save(path := tmp_path / "keys.npy", KEYS)
    with pytest.raises(TooLarge, match="over 100 values"):
        read_key_log(path)


def test_the_command_prints_the_hit_rate_the_curve_and_the_size(tmp_path, warpwatch):
    np.save(path := tmp_path / "loop.npy", np.arange(10_000).reshape(100, 100) % 1000)
    command = ("cache", "profile", "--keys", path, "--target", "90%", "--row_bytes", 64)
    text = warpwatch(*command).stdout
    assert "90% hits need about 62.5 KiB (1,000 rows)" in text and "10.0%" in text
    sizing = json.loads(warpwatch(*command, "--cache_rows", 1000, "--warmup_iterations", 10, "--json").stdout)
    assert (sizing["hit_rate"], sizing["lookups"]) == (1, 9000)
