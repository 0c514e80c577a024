"""Reads the tables that monitoring tools print: columns between spaces, under a header that repeats."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

from ...core.errors import BadInput
from ..recording import table
from ..recording.layout import ColumnNames, layout_of
from ..recording.table import Block, Notes
from ..text_file import MOST_TITLE_LINES

Cells = list[str]
_UNSEEN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")


def as_shown(line: str) -> str:
    """Leave out a terminal's codes, as `script` saves them, and the NULs of a log that was cut while open."""
    return _UNSEEN.sub("", line)


def read_spaced(
    lines: Iterator[str],
    names: ColumnNames,
    notes: Notes,
    header_in: Callable[[str], Cells | None],
    sample_in: Callable[[Cells, Cells], Cells | None],
) -> Iterator[Block]:
    """Read a table whose cells are set apart by spaces.

    `header_in` gives a line's column names. `sample_in` gives a line's cells under a header. Both may give None.
    """

    shown = map(as_shown, lines)
    head = list(islice(shown, MOST_TITLE_LINES))
    header = next(filter(None, map(header_in, head)))  # samples come before it in what `tail` gives

    def samples() -> Iterator[tuple[int, Cells]]:
        in_title = True
        for number, line in enumerate(chain(head, shown), 1):
            if found := header_in(line):
                in_title = False
                if found != header:
                    raise BadInput(
                        f"line {number} is a header with other columns", "replay each log by itself"
                    )
            elif cells := sample_in(header, line.split()):
                if len(cells) == len(header):
                    yield number, cells
                elif len(cells) < len(header) and not line.endswith(("\n", "\r")):
                    notes.cut_short = True
                else:  # as where a logger was killed, and another added to its file
                    notes.skipped_lines += 1
            elif in_title:
                notes.skipped_lines += bool(line.strip())

    layout, rows = layout_of(header, names), samples()
    notes.ignored_columns = layout.ignored
    while block := list(islice(rows, table.BLOCK_ROWS)):
        numbers, cells = zip(*block, strict=True)
        yield Block.of(layout, cells, numbers)
