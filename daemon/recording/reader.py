"""Reads a recording in blocks of checked rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, repeat
from pathlib import Path

from ...core.errors import BadInput
from ...core.metrics import METRICS, NAMES, RANKED, Metric, Values
from .layout import LABELS, Layout, find_layout
from .numbers import BadCell, decimal_marks, each_distinct, parse_number, parse_numbers
from .timestamps import Timestamps

BLOCK_ROWS = 4096
LONGEST_LINE = 65_536
_SUMMARY = re.compile(r"(?i)\s*(grand total|total|sum|average|mean)\b")

# Unix milliseconds, (host, gpu), the cells of `LABELS`, the share of the GPU, and the values.
Row = tuple[int, tuple[str, str], tuple[str, ...], float, Values]


class Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.ignored_columns: list[str] = []
        self.cut_short = False
        self.skipped_lines = 0
        self.dropped_values: Counter[str] = Counter()
        self._like_percent: Counter[str] = Counter()  # cells from 1 to 100, less those from 0 to 1
        self._marks: set[str] = set()
        self._timestamps = Timestamps()
        self._last_line = ""

    def blocks(self, progress: Callable[[float], None]) -> Iterator[list[Row]]:
        try:
            with self._path.open("rb") as raw, io.TextIOWrapper(raw, "utf-8-sig", newline="") as file:
                size = self._path.stat().st_size
                lines = self._lines(partial(file.readline, LONGEST_LINE))
                layout = find_layout(lines)
                self.ignored_columns = layout.ignored
                table = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
                while (first := layout.line + table.line_num + 1) and (
                    cells := list(islice(table, BLOCK_ROWS))
                ):
                    yield self._parse(layout, *self._data_rows(layout, cells, first))
                    progress(raw.tell() / size if size else 0)
        except UnicodeDecodeError:
            raise BadInput("it is not UTF-8 text: unpack it, or save it as CSV UTF-8") from None
        except csv.Error as error:
            raise BadInput(f"it is not valid CSV ({error}): look for a quote that is not closed") from None
        for name, excess in self._like_percent.items():
            if excess > 0:
                raise BadInput(
                    f"{name} looks like percentages: give fractions from 0 to 1, or name it '{name} %'"
                )

    def _lines(self, readline: Callable[[], str]) -> Iterator[str]:
        for self._last_line in iter(readline, ""):
            if len(self._last_line) == LONGEST_LINE:
                raise BadInput(
                    f"a line is longer than the limit of {LONGEST_LINE:,} characters: is it a recording?"
                )
            yield self._last_line

    def _data_rows(
        self, layout: Layout, rows: list[list[str]], first: int
    ) -> tuple[list[list[str]], list[int]]:
        """The rows that hold samples, at the header's width, and their line numbers."""
        width, place = len(layout.header), layout.places["timestamp"]
        kept, lines = [], []
        for line, row in enumerate(rows, first):
            if len(row) != width or not row[place][:1].isdigit():
                if not "".join(row).strip() or row[0].startswith("#") or row == layout.header:
                    continue
                if "".join(row[width:]).strip() or any("\n" in cell for cell in row):
                    raise BadInput(
                        f"line {line} does not fit the header: look for a stray {layout.delimiter!r} or quote"
                    )
                if _is_caption(*(row[at] if at < len(row) else "" for at in (place, layout.places["gpu"]))):
                    self.skipped_lines += 1
                    continue
                if len(row) < width and row is rows[-1] and not self._last_line.endswith(("\n", "\r")):
                    self.cut_short = True  # it is still being written
                    continue
                row = (row + [""] * width)[:width]
            kept.append(row)
            lines.append(line)
        return kept, lines

    def _parse(self, layout: Layout, rows: list[list[str]], lines: list[int]) -> list[Row]:
        if not rows:
            return []
        by_place = list(zip(*rows, strict=True))
        columns: dict[str, Sequence[str]] = {name: by_place[place] for name, place in layout.places.items()}
        mark = self._decimal_mark(layout, columns)
        width = max([RANKED, *(index + 1 for index, name in enumerate(NAMES) if name in columns)])

        def parsed(name: str, parse: Callable[[Sequence[str]], Sequence], absent: object = None) -> Sequence:
            try:
                return parse(columns[name]) if name in columns else [absent] * len(rows)
            except BadCell as error:
                raise BadInput(f"line {lines[error.index]}: {name} {error}") from None

        times = parsed("timestamp", lambda cells: self._timestamps.parse(cells, mark))
        gpus = parsed("gpu", partial(each_distinct, _gpu))
        shares = parsed("share", partial(each_distinct, lambda cell: _share(cell, mark, layout)), 1.0)
        columns["max_warps"] = parsed("max_warps", partial(each_distinct, _max_warps), "64")
        values = [parsed(m.name, partial(self._values, m, layout, mark)) for m in METRICS[:width]]
        places = zip(columns.get("host", repeat("")), gpus, strict=False)
        labels = zip(*(columns.get(name, repeat("")) for name in LABELS), strict=False)
        return list(zip(times, places, labels, shares, zip(*values, strict=True), strict=True))

    def _decimal_mark(self, layout: Layout, columns: dict[str, Sequence[str]]) -> str:
        if not self._marks:
            self._marks = decimal_marks(
                {cell for name in ("share", *NAMES) for cell in columns.get(name, ())}
            )
        if len(self._marks) == 1:
            return next(iter(self._marks))
        return "" if self._marks or layout.delimiter == ";" else "."

    def _values(self, metric: Metric, layout: Layout, mark: str, cells: Sequence[str]) -> list[float | None]:
        """A value that no sensor could have read becomes unknown."""
        values = parse_numbers(cells, mark, percent=layout.is_percent(metric.name))
        known = list(filter(None, values))
        if not known or (
            min(known) > 0 and max(known) <= metric.most and sum(known) > 0
        ):  # the sum finds NaN
            self._like_percent[metric.name] -= len(known)
            return values
        self.dropped_values[metric.name] += sum(value < 0 or value > metric.most for value in known)
        self._like_percent[metric.name] += sum(
            (metric.most < value <= 100) - (0 < value < metric.most) for value in known
        )
        return [value if value is not None and 0 <= value <= metric.most else None for value in values]


def _is_caption(timestamp: str, gpu: str) -> bool:
    """A row of units or totals, or a footnote."""
    return bool(_SUMMARY.match(timestamp)) or not any(map(str.isdigit, timestamp + gpu))


def _gpu(cell: str) -> str:
    if not cell.strip():
        raise ValueError("is empty: every row needs a GPU's index or UUID")
    return cell


def _share(cell: str, mark: str, layout: Layout) -> float:
    share = parse_number(cell, mark or ".", layout.is_percent("share"))
    if share is not None and not 0 <= share <= 1:
        raise ValueError("is not a part of one GPU: give a fraction from 0 to 1")
    return 1.0 if share is None else share


def _max_warps(cell: str) -> str:
    warps = parse_number(cell, ".")
    if warps is not None and not (warps.is_integer() and 1 <= warps <= 1024):
        raise ValueError("is not a count of warps: give 32, 48 or 64")
    return str(int(warps or 64))
