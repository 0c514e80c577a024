"""Parses columns of numbers, as spreadsheets in any locale write them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from ...core.errors import BadInput

T = TypeVar("T")

_FLOATS = msgspec.json.Decoder(list[float | None])
_UNKNOWN = {"", "-", "--", "—", "na", "n/a", "[n/a]", "#n/a", "nan", "null", "none"}
# A spreadsheet's, or nvidia-smi's such as [Not Supported].
_ERROR = re.compile(r"#[a-z/0]+[!?]|\[[a-z]+\]")
_NUMBER = re.compile(r"([-+]?[0-9.,]*[0-9][.,]?)(e[-+]?[0-9]+)?(%|w|mib|mhz|°c)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1.234 or 1,234
_ONLY_DECIMAL = re.compile(r"(?m)(?:^\s*0?|[0-9]{4})([.,])[0-9]|([.,])(?:[0-9]{1,2}|[0-9]{4,})(?![0-9.,])")


class BadCell(BadInput):
    """A cell that cannot be parsed. `index` is its row in the block, from which the reader finds its line."""

    def __init__(self, reason: str, remedy: str = "", index: int = 0) -> None:
        super().__init__(reason, remedy)
        self.index = index


def parse_distinct(parse: Callable[[str], T], cells: Sequence[str]) -> list[T]:
    """Parse a column, each different cell once. A failure is raised as a `BadCell` that says where."""
    parsed = {}
    for cell in dict.fromkeys(cells):
        try:
            parsed[cell] = parse(cell)
        except BadInput as error:
            raise BadCell(f"{cell[:40]!r} {error.reason}", error.remedy, cells.index(cell)) from None
        except (ValueError, OverflowError) as error:
            raise BadCell(
                f"{cell[:40]!r} cannot be read ({error})", "correct it", cells.index(cell)
            ) from None
    return list(map(parsed.__getitem__, cells))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that these cells use in a way that cannot be a thousands separator."""
    return {"".join(marks) for marks in _ONLY_DECIMAL.findall("\n".join(cells))}


def parse_numbers(cells: Sequence[str], mark: str, *, percent: bool = False) -> list[float | None]:
    """Parse a column of numbers. `mark` is the file's decimal mark, or "" when it does not show one."""
    if not percent:
        with suppress(ValueError):
            if mark == ".":
                return _plain_numbers(cells)
            if mark == "," and "." not in "".join(cells):
                return [float(cell.replace(",", ".")) if cell else None for cell in cells]
    return parse_distinct(lambda cell: parse_number(cell, mark, percent), cells)


def _plain_numbers(cells: Sequence[str]) -> list[float | None]:
    """Parse cells that are empty or as `float` takes them, or raise `ValueError`."""
    with suppress(ValueError):  # several times as fast, where every cell is a number as JSON writes it
        if len(numbers := _FLOATS.decode(f"[{','.join(cells)}]")) == len(cells):
            return numbers
    return [*map(float, cells)] if all(cells) else [float(cell) if cell else None for cell in cells]


def parse_number(cell: str, mark: str, percent: bool = False) -> float | None:
    """Parse one number, or return None for a cell that says it is unknown. A percentage becomes a fraction."""
    text = re.sub(r"[\s'’]", "", unicodedata.normalize("NFKC", cell).lower()).replace("−", "-")
    if text in _UNKNOWN or _ERROR.fullmatch(text):
        return None
    if not (found := _NUMBER.fullmatch(text)):
        raise BadInput("is not a number", "correct it, or leave the cell empty")
    digits, exponent, unit = found.groups("")
    if not _EITHER_WAY.fullmatch(digits) or exponent:
        last = next((character for character in reversed(digits) if character in ".,"), ".")
        mark = last if digits.count(last) == 1 else ".,".replace(last, "")
    elif not mark:
        raise BadInput(
            "may have a decimal or a thousands separator", "save the file without thousands separators"
        )
    whole, _, fraction = digits.partition(mark)
    if (
        not re.fullmatch(r"[-+]?([0-9]*|[0-9]{1,3}([.,][0-9]{2,3})*[.,][0-9]{3})", whole)
        or not f"0{fraction}".isdigit()
    ):
        raise BadInput("is not a number", "correct it, or leave the cell empty")
    value = float(f"{re.sub('[.,]', '', whole)}.{fraction}0{exponent}")
    return value / 100 if percent or unit == "%" else value
