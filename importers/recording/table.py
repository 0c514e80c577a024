"""Reads a recording's lines as blocks of text cells, leaving out what is not a sample."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ...core.errors import BadInput
from .layout import Layout, column_positions, find_layout

BLOCK_ROWS = 4096
LONGEST_LINE = 65_536
_SUMMARY = re.compile(r"(?i)\s*(grand total|total|sum|average|mean)\b")


class Block(NamedTuple):
    """Consecutive rows of a file, as columns of text."""

    layout: Layout
    columns: dict[str, Sequence[str]]
    lines: Sequence[int]  # each row's number in the file


class RecordingFile:
    """Splits a plain or gzipped recording into cells, and keeps count of what it leaves out."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.ignored_columns: list[str] = []
        self.cut_short = False
        self.skipped_lines = 0
        self._last_line = ""

    def blocks(self, progress: Callable[[float], None]) -> Iterator[Block]:
        """Yield up to `BLOCK_ROWS` rows at a time. `progress` gets the fraction read."""
        try:
            with self._path.open("rb") as raw:
                size = self._path.stat().st_size
                unpacked = gzip.GzipFile(fileobj=raw) if self._path.suffix.lower() == ".gz" else raw
                with io.TextIOWrapper(unpacked, "utf-8-sig", newline="") as file:
                    for block in self._blocks(self._lines(partial(file.readline, LONGEST_LINE))):
                        yield block
                        progress(raw.tell() / size if size else 0)
        except UnicodeDecodeError:
            raise BadInput("it is not UTF-8 text", "unpack it, or save it as CSV UTF-8") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadInput(f"it is not a whole gzip file ({error})", "copy it again, or rename it") from None
        except csv.Error as error:
            raise BadInput(f"it is not valid CSV ({error})", "look for a quote that is not closed") from None

    def _lines(self, readline: Callable[[], str]) -> Iterator[str]:
        for self._last_line in iter(readline, ""):
            if len(self._last_line) == LONGEST_LINE:
                raise BadInput(
                    f"a line is longer than the limit of {LONGEST_LINE:,} characters", "is it a recording?"
                )
            yield self._last_line

    def _blocks(self, lines: Iterator[str]) -> Iterator[Block]:
        layout = find_layout(lines)
        self.ignored_columns = layout.ignored
        csv_rows = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
        first = layout.line + 1
        while rows := list(islice(csv_rows, BLOCK_ROWS)):
            numbers = range(first, first + len(rows))
            if not _all_samples(layout, rows):
                numbers = [
                    n for n in numbers if self._is_sample(layout, rows[n - first], n, n == numbers[-1])
                ]
                rows = [rows[n - first] + [""] * len(layout.header) for n in numbers]
            if by_position := list(zip(*rows, strict=False)):
                yield Block(layout, {name: by_position[at] for name, at in layout.positions.items()}, numbers)
            first = layout.line + csv_rows.line_num + 1

    def _is_sample(self, layout: Layout, row: list[str], line: int, last: bool) -> bool:
        width = len(layout.header)
        if len(row) == width and row[layout.positions["timestamp"]][:1].isdigit():
            return True
        if not "".join(row).strip() or row[0].startswith("#"):
            return False
        if any("\n" in cell for cell in row):
            raise _does_not_fit(layout, line)
        timestamp, gpu = ("".join(row[layout.positions[name] :][:1]) for name in ("timestamp", "gpu"))
        if _SUMMARY.match(timestamp) or not any(map(str.isdigit, timestamp + gpu)):
            positions = column_positions(row)
            if positions and positions != layout.positions:
                raise BadInput(f"line {line} is a header with other columns", "replay each file by itself")
            self.skipped_lines += not positions
            return False
        if "".join(row[width:]).strip():
            raise _does_not_fit(layout, line)
        if len(row) < width and last and not self._last_line.endswith(("\n", "\r")):
            self.cut_short = True  # it is still being written
            return False
        return True


def _all_samples(layout: Layout, rows: list[list[str]]) -> bool:
    """The quick test that nearly every block passes."""
    if set(map(len, rows)) != {len(layout.header)}:
        return False
    timestamps = list(map(itemgetter(layout.positions["timestamp"]), rows))
    return min(timestamps)[:1].isdigit() and max(timestamps)[:1].isdigit()


def _does_not_fit(layout: Layout, line: int) -> BadInput:
    return BadInput(f"line {line} does not fit the header", f"look for a stray {layout.delimiter!r} or quote")
