import csv
import io

from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from warpwatch.core.export import csv_line, write_csv
from warpwatch.core.text import from_spreadsheet_safe


class Row(Struct):
    hours: float | None
    name: str
    hosts: list[str]
    by_name: dict[str, int]


def test_every_text_cell_is_quoted_and_no_number():
    file = io.StringIO()
    write_csv(file, Row, [Row(-1.5, "a;=1+1;b", ["x;=2", "y"], {"a": 1}), Row(None, "=1", [], {})], "name")
    assert file.getvalue().splitlines() == [
        "name,hours,hosts,by_name",
        '"a;=1+1;b",-1.5,"x;=2 y","{""a"":1}"',
        '"\'=1",,,"{}"',
    ]


@given(st.lists(st.text("a;=\t,\"' \n", max_size=6), min_size=2, max_size=4))
def test_text_is_read_back_as_it_was(cells):
    (read,) = csv.reader(io.StringIO(csv_line(cells)))
    assert list(map(from_spreadsheet_safe, read)) == cells
