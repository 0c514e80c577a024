"""Reads a recording in blocks of checked rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path

from ...core.errors import BadInput
from ...core.figures.metrics import METRICS, NAMES, RANKED, Metric, Values
from .layout import LABELS, Layout
from .numbers import BadCell, decimal_marks, parse_distinct, parse_number, parse_numbers
from .table import Block, RecordingFile
from .timestamps import Timestamps

_MOST_REMEMBERED = 100_000
_LEAST_PERCENT = 2  # a faulty sensor reads a little over 1

Cells = tuple[str, ...]
# Unix microseconds, (host, gpu), the cells of `LABELS`, the share of the GPU, and the values.
Row = tuple[int, Cells, Cells, float, Values]


class Reader:
    """Parses and checks a recording's cells, and counts the values that it has to drop."""

    def __init__(self, path: Path) -> None:
        self.table = RecordingFile(path)
        self.dropped_values: Counter[str] = Counter()
        self._like_percent: Counter[str] = Counter()  # cells like percentages, less those like fractions
        self._marks: set[str] = set()
        self._timestamps = Timestamps()
        self._seen: dict[Cells, Cells] = {}

    def blocks(self, progress: Callable[[float], None]) -> Iterator[list[Row]]:
        """Yield the rows a block at a time, in the file's order. `progress` gets the fraction read."""
        yield from map(self._parse, self.table.blocks(progress))
        for name, excess in self._like_percent.items():
            if excess > 0:
                raise BadInput(
                    f"{name} looks like percentages", f"give fractions from 0 to 1, or name it '{name} %'"
                )

    def _parse(self, block: Block) -> list[Row]:
        layout, columns, lines = block
        mark = self._decimal_mark(layout, columns)
        width = max([RANKED, *(index + 1 for index, name in enumerate(NAMES) if name in columns)])

        def parsed(name: str, parse: Callable[[Sequence[str]], Sequence], absent: object = None) -> Sequence:
            try:
                return parse(columns[name]) if name in columns else [absent] * len(lines)
            except BadCell as error:
                raise BadInput(f"{name} {error.reason}", error.remedy).at(
                    f"line {lines[error.index]}"
                ) from None

        times = parsed("timestamp", lambda cells: self._timestamps.parse(cells, mark))
        parsed("gpu", partial(parse_distinct, _check_gpu))
        shares = parsed("share", partial(parse_distinct, lambda cell: _share(cell, mark, layout)), 1.0)
        columns["max_warps"] = parsed("max_warps", partial(parse_distinct, _max_warps), "64")
        values = [parsed(m.name, partial(self._values, m, layout, mark)) for m in METRICS[:width]]
        gpus, labels = self._shared_cells(columns, ("host", "gpu")), self._shared_cells(columns, LABELS)
        return list(zip(times, gpus, labels, shares, zip(*values, strict=True), strict=True))

    def _shared_cells(self, columns: dict[str, Sequence[str]], names: Cells) -> Iterator[Cells]:
        """Equal names become one object, which keeps a wide fleet's waiting rows small."""
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen = {}
        rows = list(zip(*(columns.get(name, repeat("")) for name in names), strict=False))
        return map(self._seen.setdefault, rows, rows)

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
            (_LEAST_PERCENT * metric.most <= value <= 100) - (0 < value < metric.most) for value in known
        )
        return [value if value is not None and 0 <= value <= metric.most else None for value in values]


def _check_gpu(cell: str) -> None:
    if not cell.strip():
        raise BadInput("is empty", "every row needs a GPU's index or UUID")


def _share(cell: str, mark: str, layout: Layout) -> float:
    share = parse_number(cell, mark or ".", layout.is_percent("share"))
    if share is not None and not 0 <= share <= 1:
        raise BadInput("is not a part of one GPU", "give a fraction from 0 to 1")
    return 1.0 if share is None else share


def _max_warps(cell: str) -> str:
    warps = parse_number(cell, ".")
    if warps is not None and not (warps.is_integer() and 1 <= warps <= 1024):
        raise BadInput("is not a count of warps", "give 32, 48 or 64")
    return str(int(warps or 64))
