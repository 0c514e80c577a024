"""Reads the columns of a key log that is text, with a header or without."""

import csv
import gzip
import itertools
import re
from array import array
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from ...core.errors import BadInput
from .key_columns import Column, check_count, role_of

MAX_TITLE_LINES = 50
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d{1,3})?|0x[0-9a-f]+", re.IGNORECASE)
_NO_KEY = re.compile(r"[-+]?(\d*\.\d+(e[-+]?\d+)?|[\d.,]+e[-+]\d+|\d+(\s+\d+)+)", re.IGNORECASE)
_WORD = re.compile(r"[^\s,;|\[\]\"]+")


def text_columns(path: Path) -> dict[str, Column | None] | Column:
    """Read text with a header as columns, and text without one as a single column with a list on each line."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        lines = (
            (number, line) for number, line in enumerate(file, 1) if _WORD.search(line) and line[0] != "#"
        )
        start = list(itertools.islice(lines, MAX_TITLE_LINES))
        header = _header_at([line for _, line in start])
        if header is None:
            after_titles = itertools.dropwhile(lambda each: not _has_number(each[1]), start)
            return _lists(itertools.chain(after_titles, lines))
        return _delimited(start[header][1], itertools.chain(start[header + 1 :], lines))


def _has_number(line: str) -> bool:
    return bool(_NUMBER.fullmatch(_WORD.findall(line)[0]))


def _delimiter(header: str) -> str:
    return max(",;\t|", key=header.count) if re.search("[,;\t|]", header) else " "


def _cells(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(
        map(str.strip, lines) if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True
    )


def _header_at(lines: list[str]) -> int | None:
    """Find the header: the last line above the data with as many cells as the data has, and no number."""
    words = [_WORD.findall(line) for line in lines]
    for at, (line, below) in enumerate(itertools.pairwise(lines)):
        names, cells = (next(_cells([each], _delimiter(line))) for each in (line, below))
        if any(map(_NUMBER.fullmatch, words[at])) or len(names) != len(cells):
            continue
        numbers_below = any(map(_NUMBER.fullmatch, words[at + 1]))
        if "key" in map(role_of, names) or (len(names) > 1 and numbers_below):
            return at
    return None


def _integer(word: str) -> int:
    """Read a whole number, unless an exponent may hide digits that were rounded away."""
    if not _NUMBER.fullmatch(word):
        raise ValueError(word)
    written = Decimal(int(word, 16) if "x" in word.lower() else word)
    number = int(written)
    as_float = "e" in word.lower() and "x" not in word.lower()
    if number != written or (
        as_float and abs(number) >= min(2**53, 10 ** max(6, len(written.as_tuple().digits)))
    ):
        raise ValueError(word)
    return number - 2**64 if 2**63 <= number < 2**64 else number


def _lists(lines: Iterable[tuple[int, str]]) -> Column:
    values, lengths = array("q"), array("q")
    for number, line in lines:
        words = _WORD.findall(line)
        try:
            try:
                values.fromlist(list(map(int, words)))
            except (ValueError, OverflowError):
                values.fromlist(list(map(_integer, words)))
        except (ValueError, OverflowError) as error:
            raise BadInput(
                f"line {number} has something other than 64-bit integers: {line.strip()[:60]!r}",
                "give only keys, or a header that names the columns `batch`, `table` and `key`",
            ) from error
        lengths.append(len(words))
        check_count(len(values))
    return Column(np.array(values, np.int64), np.arange(len(lengths)).repeat(lengths), None, True)


class _Cells:
    """Collects one column of text. Each distinct cell is checked once."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}  # by spelling
        self._names: dict[str, int] = {}
        self._values, self._rows = array("q"), array("q")
        self._has_lists, self.fault = False, ""

    def add(self, cell: str, row: int) -> None:
        code = self._codes.get(cell)
        if code is None:
            name = cell.strip()
            if name.startswith("["):
                self._has_lists = True
                for word in _WORD.findall(name):
                    self.add(word, row)
            if name.startswith("[") or name.lower() in ("", "nan", "null"):
                return
            try:
                name = str(_integer(name))
            except ValueError:  # text, such as the hash 12345e67
                self.fault = name if _NO_KEY.fullmatch(name) else self.fault
            code = self._codes[cell] = self._names.setdefault(name, len(self._names))
        self._values.append(code)
        self._rows.append(row)

    def column(self) -> Column:
        return Column(
            np.array(self._values, np.int64),
            np.array(self._rows, np.int64),
            list(self._names),
            self._has_lists,
        )


def _delimited(header: str, lines: Iterator[tuple[int, str]]) -> dict[str, Column | None]:
    delimiter, (numbers, texts) = _delimiter(header), itertools.tee(lines)
    names = [name.strip() for name in next(_cells([header], delimiter))]
    columns = [_Cells() for _ in names]
    for row, ((number, _), cells) in enumerate(
        zip(numbers, _cells((text for _, text in texts), delimiter), strict=False)
    ):
        if len(cells) != len(names) and (len(cells) < len(names) or any(cells[len(names) :])):
            raise BadInput(
                f"line {number} has {len(cells)} cells, and the header {len(names)}", "correct or remove it"
            )
        for column, cell in zip(columns, cells, strict=False):
            column.add(cell, row)
        check_count(row * len(names))
    named = {name: column for name, column in zip(names, columns, strict=True) if name}
    if len(named) < len(list(filter(None, names))):
        raise BadInput("its header repeats a name", "give each column its own")
    for name, column in named.items():
        if column.fault and (role_of(name) == "key" or all(each.fault for each in named.values())):
            raise BadInput(
                f"column {name} has {column.fault!r}, which is no key",
                "write keys in full, and lists as [1, 2]",
            )
    return {name: None if column.fault else column.column() for name, column in named.items()}
