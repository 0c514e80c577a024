"""Names a recording's columns, and finds them in a file's header."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple

from ...core.errors import BadInput
from ...core.figures.metrics import BY_NAME, NAMES
from ...core.text import did_you_mean
from ..exporters import COUNTERS
from ..text_file import MOST_TITLE_LINES

OWNER = ("job", "workflow", "user", "team", "package", "cluster", "scheduler", "alias")
LABELS = ("model", "max_warps", "source", "cause", *OWNER)
COLUMNS = ("timestamp", "host", "gpu", "share", *LABELS, *NAMES)
DELIMITERS = ",;\t|"

_REQUIRED = {"timestamp", "gpu"}
_UNIT = re.compile(r"[(\[].*?[)\]]|%")
_PERCENT = re.compile(r"(?i)%|[\W_](?:pct|percent)\W*$")
_USERS, _OURS, _OTHERS = range(3)


class Column(NamedTuple):
    """One of `COLUMNS`, and what a file's values are to be divided by."""

    name: str
    divisor: float = 1


def _plain(name: str) -> str:
    """Strip a name down, so that `GPU Util`, `gpu-util` and `gpuUtil` are one column."""
    return re.sub(r"[\W_]", "", name).lower()


_BY_PLAIN_NAME = {_plain(name): name for name in COLUMNS}
_COMMON = {name: Column(*counter) for name, counter in COUNTERS.items()} | {
    "gpu_model": Column("model"),
    "mem_used_mib": Column("memory_used_mib"),
    "hostname": Column("host"),
    "time": Column("timestamp"),
    "datetime": Column("timestamp"),
}


class ColumnNames:
    """Says which column a header's cell is: by the user's `THEIRS=OURS`, by our own names, or by a tool's."""

    def __init__(self, mappings: Iterable[str] = (), tools: Mapping[str, Column] | None = None) -> None:
        self._mappings = tuple(mappings)
        self._given = dict(map(_parse_mapping, self._mappings))
        self._unmatched = set(self._given)
        self._others = {_plain(name): column for name, column in {**(tools or {}), **_COMMON}.items()}
        self._ranks = {name: _OTHERS + place for place, name in enumerate(self._others)}
        self.of_tool = tools is not None

    def with_tools(self, tools: Mapping[str, Column]) -> "ColumnNames":
        """Add a tool's names. Of two for one column, the first is the better."""
        names = ColumnNames(self._mappings, tools)
        names._unmatched = self._unmatched
        return names

    def is_ours(self, cell: str) -> bool:
        """Say whether a cell is a recording's own name for a column."""
        return (self.ranked(cell) or [None])[0] == _OURS

    def given(self, cell: str) -> Column | None:
        """Give what the user has mapped a cell to. `*` in a mapping stands for any text."""
        spellings = {_plain(cell), _plain(_UNIT.sub("", cell))} - {""}
        for theirs, column in self._given.items():
            if fnmatchcase(cell.lower(), theirs) if "*" in theirs and cell else _plain(theirs) in spellings:
                self._unmatched.discard(theirs)
                return _in_percent(column) if "%" in cell else column
        return None

    def of(self, cell: str) -> Column | None:
        return found[1] if (found := self.ranked(cell)) else None

    def ranked(self, cell: str) -> tuple[int, Column] | None:
        """Give a cell's column, after a number that is lower for a better claim to it."""
        if column := self.given(cell):
            return _USERS, column
        for plain in map(_plain, (cell, _UNIT.sub("", cell), _PERCENT.sub("", cell))):
            if plain in _BY_PLAIN_NAME:
                column = Column(_BY_PLAIN_NAME[plain])
                return _OURS, _in_percent(column) if _PERCENT.search(cell) else column
            if plain in self._others:
                return self._ranks[plain], self._others[plain]
        return None

    def check_all_matched(self) -> None:
        if self._unmatched:
            raise BadInput(f"it has no column {min(self._unmatched)!r}", "correct --column")


def _in_percent(column: Column) -> Column:
    return column._replace(divisor=100)


def _parse_mapping(mapping: str) -> tuple[str, Column]:
    theirs, _, ours = (part.strip() for part in mapping.rpartition("="))
    if not theirs.removesuffix("%"):
        raise BadInput(f"--column {mapping!r} is not THEIRS=OURS", "write it like util%=gpu_util")
    if not (name := _BY_PLAIN_NAME.get(_plain(ours))):
        remedy = did_you_mean(ours, COLUMNS) or "see docs/recordings.md"
        raise BadInput(f"--column {mapping!r} names no column of a recording", remedy)
    in_percent = theirs.endswith("%") and (name == "share" or name in BY_NAME)
    return theirs.removesuffix("%").lower(), Column(name, 100 if in_percent else 1)


class Layout(NamedTuple):
    """How one file is laid out: its header, each column's position and unit, its delimiter and the header's line."""

    header: list[str]
    positions: dict[str, int]
    divisors: dict[str, float]
    ignored: list[str]
    delimiter: str = " "
    line: int = 0


def layout_of(header: list[str], names: ColumnNames) -> Layout:
    """Find each column in a header. Of two cells for one column, the one with the better claim is used."""
    claims = sorted((*found, at) for at, found in enumerate(map(names.ranked, header)) if found)
    best: dict[str, tuple[int, Column, int]] = {}
    for claim in claims:
        first = best.setdefault(claim[1].name, claim)
        if first is not claim and first[0] == claim[0]:
            raise BadInput(f"the header names the column {claim[1].name} twice", "remove one")
    positions = {name: at for name, (_, _, at) in best.items()}
    ignored = [cell for at, cell in enumerate(header) if cell.strip() and at not in positions.values()]
    return Layout(header, positions, {name: column.divisor for name, (_, column, _) in best.items()}, ignored)


def is_header(row: list[str], names: ColumnNames) -> bool:
    """Say whether a row names the clock and the GPU, or a metric and enough else that they can be asked for."""
    found = {column.name for column in map(names.of, row) if column}
    has_metric = bool(found & BY_NAME.keys())
    return found >= _REQUIRED or (has_metric and (names.of_tool or len(found) > 1))


def find_layout(lines: Iterator[str], names: ColumnNames) -> Layout:
    """Find the header and the delimiter, reading no line past the header."""
    nearest: set[str] = set()
    number = 0
    for number, line in enumerate(islice(lines, MOST_TITLE_LINES), 1):
        rows = {
            each: next(csv.reader([line], delimiter=each, skipinitialspace=True), []) for each in DELIMITERS
        }
        for delimiter, header in sorted(rows.items(), key=lambda entry: -len(entry[1])):
            if is_header(header, names):
                return layout_of(header, names)._replace(delimiter=delimiter, line=number)
            nearest = max(nearest, {column.name for column in map(names.of, header) if column}, key=len)
    if not number:
        raise BadInput("it is empty", "save or copy it again")
    missing = " and ".join(sorted(_REQUIRED - nearest, reverse=True))
    raise BadInput(
        f"no header names the column {missing}",
        "a table needs a header with timestamp and gpu; say which of its columns they are with --column THEIRS=OURS",
    )
