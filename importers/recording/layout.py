"""Names a recording's columns, and finds them in a file's header."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ...core.errors import BadInput
from ...core.figures.metrics import NAMES

OWNER = ("job", "workflow", "user", "team", "package", "cluster", "scheduler", "alias")
LABELS = ("model", "max_warps", "source", "cause", *OWNER)
COLUMNS = ("timestamp", "host", "gpu", "share", *LABELS, *NAMES)

MOST_TITLE_LINES = 100
_REQUIRED = {"timestamp", "gpu"}
_UNIT = re.compile(r"[(\[].*?[)\]]|%")


class Layout(NamedTuple):
    """How one file is laid out: its delimiter, its header and that header's line, and each column's position."""

    delimiter: str
    header: list[str]
    line: int
    positions: dict[str, int]
    ignored: list[str]

    def is_percent(self, name: str) -> bool:
        """Say whether the header marks this column as in per cent."""
        return "%" in self.header[self.positions[name]]


def _plain(name: str) -> str:
    """`GPU Util`, `gpu-util` and `gpuUtil` name one column."""
    return re.sub(r"[\W_]", "", name).lower()


_BY_PLAIN_NAME = {_plain(name): name for name in COLUMNS}


def _column(cell: str) -> str | None:
    return _BY_PLAIN_NAME.get(_plain(cell)) or _BY_PLAIN_NAME.get(_plain(_UNIT.sub("", cell)))


def column_positions(row: list[str]) -> dict[str, int]:
    """Return each known column's position in a header row, or nothing if the row is not a header."""
    positions = {name: position for position, name in enumerate(map(_column, row)) if name}
    return positions if positions.keys() >= _REQUIRED else {}


def find_layout(lines: Iterator[str]) -> Layout:
    """Find the header and the delimiter, reading no line past the header."""
    nearest: set[str] = set()
    for number, line in enumerate(islice(lines, MOST_TITLE_LINES), 1):
        for delimiter in ",;\t|":
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [_column(cell) for cell in header]
            if set(names) >= _REQUIRED:
                return _layout(delimiter, header, number, names)
            nearest = max(nearest, set(filter(None, names)), key=len)
    missing = " and ".join(sorted(_REQUIRED - nearest, reverse=True))
    raise BadInput(f"no header names the column {missing}", "a recording needs at least timestamp and gpu")


def _layout(delimiter: str, header: list[str], line: int, names: list[str | None]) -> Layout:
    for name in filter(None, names):
        if names.count(name) > 1:
            raise BadInput(f"line {line} names the column {name} twice", "remove one")
    ignored = [cell for cell, name in zip(header, names, strict=True) if cell.strip() and not name]
    return Layout(delimiter, header, line, column_positions(header), ignored)
