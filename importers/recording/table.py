"""Reads a CSV file's lines as blocks of text cells, leaving out what is not a sample."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from ...core.errors import BadInput
from ..text_file import LONGEST_LINE
from .layout import ColumnNames, Layout, find_layout, is_header, layout_of

BLOCK_ROWS = 4096
_SUMMARY = re.compile(r"(?i)\s*(grand total|total|sum|average|mean)\b")


class Block(NamedTuple):
    """Consecutive rows of a file, as columns of text under a recording's names. Every format's reader gives these."""

    columns: dict[str, Sequence[str]]
    lines: Sequence[int]  # each row's number in the file
    divisors: Mapping[str, float]  # of the columns that are not in our units; 100 is per cent
    delimiter: str

    @classmethod
    def of(cls, layout: Layout, rows: Sequence[Sequence[str]], lines: Sequence[int]) -> "Block":
        by_position = list(zip(*rows, strict=False))
        columns: dict[str, Sequence[str]] = {name: by_position[at] for name, at in layout.positions.items()}
        return cls(columns, lines, layout.divisors, layout.delimiter)


@dataclass
class Notes:
    """What a reader leaves out of a file, and has to say about it."""

    ignored_columns: list[str] = field(default_factory=list)
    skipped_lines: int = 0
    cut_short: bool = False
    has_our_clock: bool = False  # a column that is named as in a recording
    better_log: str = ""  # the command whose output has a clock and each GPU's identity


def is_time(cell: str) -> bool:
    """Tell a row's timestamp from the label of a row of units or totals."""
    return any(map(str.isdigit, cell)) and not _SUMMARY.match(cell) and not cell.startswith("#")


def read_csv(lines: Iterator[str], names: ColumnNames, notes: Notes) -> Iterator[Block]:
    """Yield up to `BLOCK_ROWS` rows at a time."""
    return _Table(lines, names, notes).blocks()


class _Table:
    def __init__(self, lines: Iterator[str], names: ColumnNames, notes: Notes) -> None:
        self._names, self._notes, self._last_line = names, notes, ""
        self._lines = self._checked(lines)
        self._layout = layout = find_layout(self._lines, names)
        notes.ignored_columns = layout.ignored
        clock = layout.positions.get("timestamp")
        notes.has_our_clock = clock is not None and names.is_ours(layout.header[clock])
        # A sample has a digit in one of these.
        self._keys = [layout.positions[name] for name in ("timestamp", "gpu") if name in layout.positions]
        self._keys = self._keys or list(layout.positions.values())

    def _checked(self, lines: Iterator[str]) -> Iterator[str]:
        for self._last_line in lines:
            if len(self._last_line) == LONGEST_LINE:
                raise BadInput(
                    f"a line is longer than the limit of {LONGEST_LINE:,} characters", "is it a recording?"
                )
            yield self._last_line

    def blocks(self) -> Iterator[Block]:
        layout = self._layout
        csv_rows = csv.reader(self._lines, delimiter=layout.delimiter, skipinitialspace=True)
        first = layout.line + 1
        while rows := list(islice(csv_rows, BLOCK_ROWS)):
            numbers = range(first, first + len(rows))
            if not self._all_samples(rows):
                numbers = [n for n in numbers if self._is_sample(rows[n - first], n, n == numbers[-1])]
                rows = [rows[n - first] + [""] * len(layout.header) for n in numbers]
            if rows:
                yield Block.of(layout, rows, numbers)
            first = layout.line + csv_rows.line_num + 1

    def _all_samples(self, rows: list[list[str]]) -> bool:
        """Say quickly whether all rows are samples, as in nearly every block."""
        if set(map(len, rows)) != {len(self._layout.header)}:
            return False
        timestamps = list(map(itemgetter(self._keys[0]), rows))
        return min(timestamps)[:1].isdigit() and max(timestamps)[:1].isdigit()

    def _is_sample(self, row: list[str], line: int, last: bool) -> bool:
        layout, width = self._layout, len(self._layout.header)
        if len(row) == width and row[self._keys[0]][:1].isdigit():
            return True
        if not "".join(row).strip() or row[0].startswith("#"):
            return False
        if any("\n" in cell for cell in row):
            raise _does_not_fit(layout, line)
        if not is_time(" ".join("".join(row[at : at + 1]) for at in self._keys)):
            if not is_header(row, self._names):
                self._notes.skipped_lines += 1
            elif layout_of(row, self._names).positions != layout.positions:
                raise BadInput(f"line {line} is a header with other columns", "replay each file by itself")
            return False
        if "".join(row[width:]).strip():
            raise _does_not_fit(layout, line)
        if len(row) < width and last and not self._last_line.endswith(("\n", "\r")):
            self._notes.cut_short = True  # it is still being written
            return False
        return True


def _does_not_fit(layout: Layout, line: int) -> BadInput:
    return BadInput(f"line {line} does not fit the header", f"look for a stray {layout.delimiter!r} or quote")
