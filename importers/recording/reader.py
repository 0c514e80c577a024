"""Reads a recording, or another tool's file, in blocks of checked rows."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, tzinfo
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from ...core.errors import BadInput
from ...core.figures.metrics import METRICS, NAMES, RANKED, Metric, Values
from ...core.records import UNATTRIBUTED
from ..formats.table import RECORDING, find_format
from ..text_file import TextFile
from .layout import LABELS, ColumnNames
from .numbers import BadCell, decimal_marks, parse_distinct, parse_number, parse_numbers
from .rounds import Rounds
from .table import Block, Notes
from .timestamps import Timestamps

_MOST_REMEMBERED = 100_000
_LEAST_PERCENT = 2  # a faulty sensor reads a little over 1

Cells = tuple[str, ...]
# Unix microseconds, (host, gpu), the cells of `LABELS`, the share of the GPU, and the values.
Row = tuple[int, Cells, Cells, float, Values]


class Hints(NamedTuple):
    """What the user says about a file that it does not say itself."""

    columns: Sequence[str] = ()  # THEIRS=OURS
    zone: tzinfo | None = None
    start_s: float | None = None  # of its first round of samples
    step_s: float | None = None
    gpus: int | None = None  # in each round
    has_workflow: bool = False  # for rows that name none


class Reader:
    """Parses and checks a file's cells, and counts the values that it has to drop."""

    def __init__(self, path: Path, hints: Hints | None = None) -> None:
        self._file, self._hints = TextFile(path), hints or Hints()
        self._names = ColumnNames(self._hints.columns)
        self.format, self.notes = RECORDING, Notes()
        self.dropped_values: Counter[str] = Counter()
        self._like_percent: Counter[str] = Counter()  # cells like percentages, less those like fractions
        self._marks: set[str] = set()
        self._rounds = Rounds(self._hints.start_s, self._hints.step_s, self._hints.gpus, self.notes)
        self._seen: dict[Cells, Cells] = {}

    def blocks(self, progress: Callable[[float], None]) -> Iterator[list[Row]]:
        """Yield the rows a block at a time, in the file's order. `progress` gets the fraction read."""
        try:
            self.format, lines = find_format(self._file.lines(), self._names)
            for block in self.format.read(lines, self._names, self.notes):
                self._names.check_all_matched()
                yield self._parse(block)
                progress(self._file.done)
        except csv.Error as error:
            raise BadInput(f"it is not valid CSV ({error})", "look for a quote that is not closed") from None
        for name, excess in self._like_percent.items():
            if excess > 0:
                raise BadInput(
                    f"{name} looks like percentages",
                    f"give fractions from 0 to 1, name it '{name} %', or say so with --column THEIRS%={name}",
                )

    @cached_property
    def _timestamps(self) -> Timestamps:
        """Only our own format says that its dates are in UTC."""
        is_ours = self.format is RECORDING and self.notes.has_our_clock
        return Timestamps(self._hints.zone or (UTC if is_ours else None))

    def _parse(self, block: Block) -> list[Row]:
        columns, lines, divisors, delimiter = block
        mark = self._decimal_mark(delimiter, columns)
        width = max([RANKED, *(index + 1 for index, name in enumerate(NAMES) if name in columns)])

        def parsed(name: str, parse: Callable[[Sequence[str]], Sequence], absent: object = None) -> Sequence:
            try:
                return parse(columns[name]) if name in columns else [absent] * len(lines)
            except BadCell as error:
                raise BadInput(f"{name} {error.reason}", error.remedy).at(
                    f"line {lines[error.index]}"
                ) from None

        if "gpu" not in columns:
            columns["gpu"] = self._rounds.gpus(len(lines))
        if "timestamp" in columns:
            times = parsed("timestamp", lambda cells: self._timestamps.parse(cells, mark))
        else:
            times = self._rounds.times(self._shared_cells(columns, ("host", "gpu")))
        if self.format is not RECORDING and not self._hints.has_workflow:
            # Such a file cannot show that nobody held a GPU.
            owners = zip(
                *(columns.get(name, [""] * len(lines)) for name in ("workflow", "job", "user")), strict=True
            )
            columns["workflow"] = [cells[0] if any(cells) else UNATTRIBUTED.workflow for cells in owners]
        parsed("gpu", partial(parse_distinct, _check_gpu))
        share = partial(_share, mark, divisors.get("share") == 100)
        shares = parsed("share", partial(parse_distinct, share), 1.0)
        columns["max_warps"] = parsed("max_warps", partial(parse_distinct, _max_warps), "")
        values = [
            parsed(m.name, partial(self._values, m, divisors.get(m.name, 1), mark)) for m in METRICS[:width]
        ]
        gpus, labels = self._shared_cells(columns, ("host", "gpu")), self._shared_cells(columns, LABELS)
        return list(zip(times, gpus, labels, shares, zip(*values, strict=True), strict=True))

    def _shared_cells(self, columns: dict[str, Sequence[str]], names: Cells) -> Iterator[Cells]:
        """Equal names become one object, which keeps a wide fleet's waiting rows small."""
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen = {}
        rows = list(zip(*(columns.get(name, repeat("")) for name in names), strict=False))
        return map(self._seen.setdefault, rows, rows)

    def _decimal_mark(self, delimiter: str, columns: dict[str, Sequence[str]]) -> str:
        if not self._marks:
            # In another tool's file, the share is of our own making.
            numeric = ("share", *NAMES) if self.format is RECORDING else NAMES
            self._marks = decimal_marks({cell for name in numeric for cell in columns.get(name, ())})
        if len(self._marks) == 1:
            return next(iter(self._marks))
        return "" if self._marks or delimiter == ";" else "."

    def _values(self, metric: Metric, divisor: float, mark: str, cells: Sequence[str]) -> list[float | None]:
        """Parse a metric's cells. A value that no sensor could have read becomes unknown."""
        values = parse_numbers(cells, mark, percent=divisor == 100)
        if divisor not in (1, 100):
            values = [value and value / divisor for value in values]
        known = list(filter(None, values))
        # The sum finds NaN.
        if not known or (min(known) > 0 and max(known) <= metric.most and sum(known) > 0):
            self._like_percent[metric.name] -= len(known)
            return values
        self.dropped_values[metric.name] += sum(value < 0 or value > metric.most for value in known)
        self._like_percent[metric.name] += sum(
            (_LEAST_PERCENT * metric.most <= value <= 100) - (0 < value < metric.most) for value in known
        )
        return [value if value is not None and 0 <= value <= metric.most else None for value in values]


def _check_gpu(cell: str) -> None:
    if not cell.strip():
        raise BadInput("is empty", "every row needs a GPU's index or UUID")


def _share(mark: str, percent: bool, cell: str) -> float:
    share = parse_number(cell, mark or ".", percent)
    if share is not None and not 0 <= share <= 1:
        raise BadInput("is not a part of one GPU", "give a fraction from 0 to 1")
    return 1.0 if share is None else share


def _max_warps(cell: str) -> str:
    warps = parse_number(cell, ".")
    if warps is not None and not (warps.is_integer() and 1 <= warps <= 1024):
        raise BadInput("is not a count of warps", "give 32, 48 or 64")
    return str(int(warps)) if warps else ""
