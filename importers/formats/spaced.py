"""Reads the tables that monitoring tools print: columns between spaces, under a header that repeats."""

from collections.abc import Callable, Iterator
from itertools import groupby, islice

from ...core.errors import BadInput
from ..recording import table
from ..recording.layout import ColumnNames, layout_of
from ..recording.table import Block, Notes

Cells = list[str]


def read_spaced(
    lines: Iterator[str],
    names: ColumnNames,
    notes: Notes,
    header_in: Callable[[str], Cells | None],
    sample_in: Callable[[Cells, Cells], Cells | None],
) -> Iterator[Block]:
    """`header_in` gives a line's column names. `sample_in` gives a line's cells under a header. Both may give None."""

    def samples() -> Iterator[tuple[Cells, int, Cells]]:
        header: Cells | None = None
        for number, line in enumerate(lines, 1):
            if found := header_in(line):
                if header and found != header:
                    raise BadInput(
                        f"line {number} is a header with other columns", "replay each log by itself"
                    )
                header = found
            elif not header:
                notes.skipped_lines += bool(line.strip())
            elif cells := sample_in(header, line.split()):
                if len(cells) == len(header):
                    yield header, number, cells
                elif len(cells) < len(header) and not line.endswith(("\n", "\r")):
                    notes.cut_short = True
                else:  # as where a logger was killed, and another added to its file
                    notes.skipped_lines += 1

    for header, rows in groupby(samples(), lambda sample: sample[0]):
        layout = layout_of(header, names)
        notes.ignored_columns = layout.ignored
        while block := list(islice(rows, table.BLOCK_ROWS)):
            _, numbers, cells = zip(*block, strict=True)
            yield Block.of(layout, cells, numbers)
