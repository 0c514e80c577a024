import gzip
import json
import random
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.answers.usage import Ranking
from warpwatch.core.errors import BadInput
from warpwatch.importers.charging import BatchMaker
from warpwatch.importers.recording import reader, table
from warpwatch.importers.recording.numbers import parse_number
from warpwatch.importers.replay import replay

T = 1_774_942_200  # 2026-03-31T07:30Z
HEADER = ["timestamp", "host", "gpu", "workflow", "sm_active", "sm_occupancy", "memory_used_mib"]
TABLE = [[T + 10 * n, "h", gpu, f"w{gpu}", 0.5 + n / 100, 0.125, 14586] for n in range(8) for gpu in (0, 1)]


def text(rows=TABLE, header=HEADER, sep=",", cell=str, when=str, end="\n"):
    return "".join(sep.join(row) + end for row in [header, *([when(r[0]), *map(cell, r[1:])] for r in rows)])


def dated(pattern):
    return lambda seconds: datetime.fromtimestamp(seconds, UTC).strftime(pattern)


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,")) if not isinstance(value, str) else value


@pytest.fixture
def batches(tmp_path):
    def read(content):
        (tmp_path / "r.csv").write_text(content, newline="")
        blocks = reader.Reader(tmp_path / "r.csv").blocks(lambda _: None)
        return list(BatchMaker(lambda *_: [], "unknown", "").batches(blocks))

    return read


@pytest.fixture
def load(tmp_path, server):
    def run(content, **options):
        (tmp_path / "r.csv").write_text(content)
        return replay(tmp_path / "r.csv", server, **options)

    return run


def seconds_by_workflow(client):
    ranking = client.get("/workflows", Ranking, {"since": "all", "all": True})
    return {row.name: round(row.gpu_hours * 3600, 6) for row in ranking.rows}


def test_the_real_recordings_give_their_expected_figures(corpus, warpwatch):
    files = sorted((corpus / "recordings").glob("*.csv"))
    warpwatch("replay", *files, *files)
    rows = {
        row["name"]: row for row in json.loads(warpwatch("top", "--since", "all", "--json").stdout)["rows"]
    }
    expected = json.loads((corpus / "recordings/expected.json").read_text())["workflows"]
    assert rows.keys() == expected.keys()
    for name, figures in expected.items():
        assert {key: rows[name][key] for key in figures} == pytest.approx(figures, abs=6e-6)


SAVED_OTHERWISE = {
    "german spreadsheet": text(sep=";", cell=german, when=dated("%d.%m.%Y %H:%M:%S"), end="\r\n"),
    "quoted decimal commas": text(cell=lambda value: f'"{german(value)}"'),
    "thousands": text(cell=lambda value: value if isinstance(value, str) else f'"{value:,}"'),
    "tabs and a mark": "\ufeff" + text(sep="\t"),
    "title and empty rows": "GPU samples, March\n\nsep=,\n" + text(end="\n,,,,,,\n\n") + "# the end",
    "header spelling": text(
        header=[" Timestamp", "HOST", "GPU", "Workflow ", "SM Active", "sm-occupancy", "Memory used (MiB)"]
    ),
    "units and totals": text().replace("\n", "\n,,,,share,share,MiB\n", 1) + "Total,,8,,8.5,2,233376\n",
    "from pandas": text(cell=lambda value: str(float(value)) if isinstance(value, int) else str(value)),
    "padding": text(sep=" , "),
    "trailing separator": text(end=",\n"),
    "concatenated": text(TABLE[:8]) + text(TABLE[6:]),
    "percent cells": text(
        cell=lambda value: f"{value * 100:.1f}%" if isinstance(value, float) else str(value)
    ),
    "percent column": text([[*r[:4], round(r[4] * 100), *r[5:]] for r in TABLE]).replace(
        "sm_active", "sm_active [%]"
    ),
    "milliseconds": text(when=lambda seconds: str(seconds * 1000)),
    "iso offset": text(when=lambda seconds: dated("%Y-%m-%dT%H:%M:%S+02:00")(seconds + 7200)),
    "american": text(when=dated("%m/%d/%Y %I:%M:%S %p")),
    "british": text(when=dated("%d/%m/%Y %H:%M:%S")),
    "nvidia-smi": text(when=dated("%Y/%m/%d %H:%M:%S.000")),
    "month name": text(when=dated("%b %d %Y %H:%M:%S UTC")),
    "by gpu": text(sorted(TABLE, key=lambda row: row[2])),
}


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_a_file_saved_another_way_reads_the_same(batches, form):
    (clean,) = batches(text())
    assert sum(row.gpu_us for row in clean.rows) == 140e6
    assert batches(SAVED_OTHERWISE[form]) == [clean]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n", "no header names the column timestamp and gpu"),
        ("when,gpu\n1,0\n", "column timestamp:"),
        ("timestamp,gpu,GPU\n", "gpu twice"),
        (text() + ",h,0,w0,1,1,1\n", "line 18: timestamp ''"),
        (text().replace("0.53", "high", 1), "line 8: sm_active 'high' is not a number"),
        (text().replace("0.53", "0,53", 1), "line 8 does not fit"),
        (text().replace("w1", '"w1', 1), "line 3 does not fit"),
        (text(when=dated("03/04/%Y %H:%M:%S")), "day-first or month-first"),
        (text(when=dated("%H:%M:%S")), "not a date"),
        (text(when=dated("%Y-%m-%d %H:%M:%S CST")), "known zone"),
        (text(when=lambda _: "1.77494E+09"), "rounded by a spreadsheet"),
        (text([[*row[:4], 55, *row[5:]] for row in TABLE]), "sm_active looks like percentages"),
        ("timestamp;gpu;memory_used_mib\n1;0;14.586\n", "decimal or a thousands"),
        ("timestamp,gpu,share\n1,0,2\n", "share '2'"),
        ("timestamp,gpu\n1,\n", "gpu '' is empty"),
        (text() + "gpu,timestamp\n0,1\n", "line 18 is a header with other columns"),
        ("x" * 100_000, "longer than the limit"),
    ],
    ids=range(17),
)
def test_a_bad_file_is_refused_with_its_cause(batches, content, message):
    with pytest.raises(BadInput, match=message):
        batches(content)


def test_a_fault_late_in_a_file_loads_none_of_it(load, server, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_ROWS", 70)
    with pytest.raises(BadInput, match=r"r\.csv: line 202"):
        load("timestamp,gpu,workflow\n" + "".join(f"{T + n},0,w\n" for n in range(200)) + "soon,0,w\n")
    assert seconds_by_workflow(server) == {}


def test_a_file_that_grew_or_overlaps_never_counts_a_second_twice(load, server):
    whole = text()
    assert load(whole[: len(text(TABLE[:8])) + 15]).last_line_incomplete
    assert seconds_by_workflow(server) == {"w0": 30, "w1": 30}
    grown = load(whole)
    assert (grown.gpu_hours, grown.skipped_gpu_hours) == pytest.approx((80 / 3600, 60 / 3600))
    load(text([[row[0] + 25, *row[1:]] for row in TABLE]))
    assert load(whole).gpu_hours == 0
    assert seconds_by_workflow(server) == {"w0": 95, "w1": 95}


def test_row_order_and_block_size_make_no_difference(load, server, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_ROWS", 7)
    rows = [f"{T + n},{gpu},{job},0.5\n" for n in range(301) for gpu, job in ("0a", "0b", "1a")]
    load("timestamp,gpu,job,share\n" + "".join(rows), host="ordered")
    random.Random(1).shuffle(rows)
    load("timestamp,gpu,job,share\n" + "".join(rows), host="shuffled")
    assert seconds_by_workflow(server) == {"a": 600, "b": 300}


def test_gaps_lies_and_unheld_rows(load, server):
    times = [0, 1, 2, 5, 6, 3606, 3607]
    rows = [
        f"{T + t},0,w,{140737488355328 if t == 2 else 'N/A' if t == 6 else 0.5},x\n{T + t},1,,0,x\n"
        for t in times
    ]
    slow = [f"{T + 60 * n},slow,w,,x\n" for n in range(6)]
    result = load("timestamp,gpu,workflow,sm_active,note\n" + "".join(rows + slow))
    assert (result.gap_gpu_hours, result.unheld_gpu_hours) == pytest.approx((2, 7 / 3600))
    assert (result.dropped_values, result.ignored_columns) == ({"sm_active": 1}, ["note"])
    (row,) = server.get("/workflows", Ranking, {"since": "all", "all": True}).rows
    assert (row.gpu_hours * 3600, row.sm_efficiency, row.coverage) == pytest.approx((307, 0.5, 5 / 307))
    assert row.origins == ["replayed"]


@given(st.decimals(0, 10**7, places=3), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_read_back_in_every_locale(value, separators):
    cell = f"{value:,}".translate(str.maketrans(",.", separators))
    assert parse_number(cell, separators[1]) == float(value)


@given(st.lists(st.lists(st.text('0123456789.,;-e:/"T \n\0nif%', max_size=12), max_size=5), max_size=4))
def test_any_cells_load_or_are_refused(batches, rows):
    try:
        loaded = batches("timestamp,gpu,sm_active,share,max_warps\n" + "\n".join(map(",".join, rows)))
    except BadInput as error:
        assert "\n" not in str(error)
    else:
        assert all(row.gpu_us > 0 for one in loaded for row in one.rows)


def test_a_slow_gpu_among_many_fast_ones_has_no_gaps(batches, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_ROWS", 50)
    rows = (f"{T + n},{gpu}\n" for n in range(601) for gpu in range(5) if gpu or not n % 60)
    loaded = batches("timestamp,gpu\n" + "".join(rows))
    assert sum(row.gpu_us for one in loaded for row in one.rows) == 5 * 600e6


def test_daily_rows_of_a_much_shared_gpu_fit_the_servers_limits(load, server):
    load(
        "timestamp,gpu,workflow\n"
        + "".join(f"{T + 86400 * day},0,w{n}\n" for day in (0, 1) for n in range(16))
    )
    assert seconds_by_workflow(server) == {f"w{n}": 5400 for n in range(16)}


def test_a_sensor_that_reads_a_little_over_one_is_not_in_percent(load):
    result = load(f"timestamp,gpu,sm_active\n{T},0,1\n{T + 1},0,1.29\n{T + 2},0,1\n")
    assert result.dropped_values == {"sm_active": 1}


def test_a_gzip_file_that_is_cut_short_is_refused(tmp_path, server):
    (tmp_path / "r.csv.gz").write_bytes(gzip.compress(text().encode())[:-20])
    with pytest.raises(BadInput, match="not a whole gzip file"):
        replay(tmp_path / "r.csv.gz", server)


def test_time_that_only_the_server_knows_to_be_stored_is_printed_as_skipped(tmp_path, server, warpwatch):
    card = "GPU-0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
    rows = (f"{T + 600 * n},{host},{card},w\n" for n in range(7) for host in ("old-name", "new-name"))
    (tmp_path / "r.csv").write_text("timestamp,host,gpu,workflow\n" + "".join(rows))
    printed = warpwatch("replay", tmp_path / "r.csv").stdout
    assert "1.00 GPU hours loaded" in printed
    assert "1.00 GPU hours were already stored" in printed
