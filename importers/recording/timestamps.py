"""Parses a column of timestamps, written as Unix times or as dates."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from dateutil import parser, tz

from ...core.errors import BadInput
from .numbers import parse_distinct, parse_number

LATEST_S = 7_258_118_400  # the year 2200
_REMEDY = "write Unix seconds, or ISO 8601 like 2026-03-31T14:00:05Z"
_NUMERIC = re.compile(r"[0-9][0-9.,'’\s]*(e\+?[0-9]+)?", re.IGNORECASE)
_ROUNDED = re.compile(r"[0-9][.,][0-9]{0,7}e\+?[0-9]+", re.IGNORECASE)
_YEAR_LAST = re.compile(r"\s*([0-9]{1,2})([/.-]) ?([0-9]{1,2})\2 ?[0-9]{2,4}\b")
_NO_DATE = datetime(1, 1, 1)
_JITTER_US = 5_000_000


def parse_zone(name: str) -> tzinfo:
    """Find a time zone by its name in the tz database, or by its offset."""
    name = name.strip()
    with suppress(KeyError, ValueError, OSError):
        if found := re.fullmatch(r"(?i)(?:UTC)?([-+]\d\d)(?::?(\d\d))?", name):
            return datetime.fromisoformat(f"2000-01-01T00:00{found[1]}:{found[2] or '00'}").tzinfo or UTC
        return UTC if name.upper() in ("UTC", "Z") else ZoneInfo(name)
    raise BadInput(f"{name!r} is not a time zone", "write it like Europe/Berlin, UTC or +02:00")


class Timestamps:
    """Parses one file's timestamps, and remembers whether it puts the day or the month first.

    `zone` is that of dates which name none. Without it they are refused.
    """

    def __init__(self, zone: tzinfo | None = UTC) -> None:
        self._zone = zone
        self._day_first: bool | None = None
        self._repeated: dict[int, int] = {}  # where clocks go back: a time's first moment, and its second
        self._latest_us = 0
        self.needed_zone = False

    def parse(self, cells: Sequence[str], mark: str) -> list[int]:
        """Return Unix microseconds, rounded to the milliseconds in which the store keeps spans."""
        if "".join(cells).isdecimal() and set(map(len, cells)) == {10} and max(cells) < str(LATEST_S):
            return [int(cell) * 1_000_000 for cell in cells]
        if self._day_first is None and _YEAR_LAST.match(cells[0]):
            self._day_first = next((order for order in map(_is_day_first, cells) if order is not None), None)
        times = parse_distinct(lambda cell: self._milliseconds(cell.strip(), mark) * 1000, cells)
        return list(map(self._in_order, times)) if self._repeated else times

    def seconds(self, cell: str) -> int:
        """Parse a single timestamp to whole Unix seconds."""
        if self._day_first is None:
            self._day_first = _is_day_first(cell)
        return self._milliseconds(cell.strip(), ".") // 1000

    def _in_order(self, moment_us: int) -> int:
        """Move a moment to the second pass of the hour that clocks repeat, if the log has jumped back within it."""
        second_us = self._repeated.get(moment_us, moment_us)
        if moment_us + _JITTER_US < self._latest_us <= second_us + _JITTER_US:
            moment_us = second_us
        self._latest_us = moment_us
        return moment_us

    def _milliseconds(self, text: str, mark: str) -> int:
        is_number = _NUMERIC.fullmatch(text) and not _YEAR_LAST.match(text)
        seconds = _unix_seconds(text, mark) if is_number else self._date_seconds(text)
        if not 0 <= seconds < LATEST_S:
            raise BadInput("is not between the years 1970 and 2200", _REMEDY)
        return round(seconds * 1000)

    def _date_seconds(self, text: str) -> float:
        try:
            # nvidia-smi writes slashes, and this is a hundred times as fast as the general parser.
            return self._unix(datetime.fromisoformat(text.replace("/", "-")))
        except ValueError:
            parts = _YEAR_LAST.match(text)
        if parts and self._day_first is None and int(parts[1]) != int(parts[3]):
            raise BadInput("may be day-first or month-first", _REMEDY)
        if parts and _is_day_first(text) not in (None, self._day_first):
            raise BadInput("orders day and month unlike the rows before it", _REMEDY)
        try:
            moment = parser.parse(
                text, default=_NO_DATE, dayfirst=bool(parts and self._day_first), tzinfos=_zone
            )
        except ValueError:
            moment = _NO_DATE
        if not isinstance(moment, datetime) or moment.year == _NO_DATE.year:
            raise BadInput("is not a date and time with a known zone", _REMEDY)
        return self._unix(moment)

    def _unix(self, moment: datetime) -> float:
        if moment.tzinfo:
            return moment.timestamp()
        if self._zone is None:
            remedy = "say which one its clock was in, as with --timezone Europe/Berlin or --timezone UTC"
            raise BadInput("has no time zone", remedy)
        self.needed_zone = True
        first = moment.replace(tzinfo=self._zone).timestamp()
        if (
            self._zone is not UTC
            and (second := moment.replace(tzinfo=self._zone, fold=1).timestamp()) > first
        ):
            self._repeated[round(first * 1000) * 1000] = round(second * 1000) * 1000
        return first


def _is_day_first(cell: str) -> bool | None:
    """Whether the day comes first, if this date shows it."""
    parts = _YEAR_LAST.match(cell)
    if parts and (int(parts[1]) > 12 or parts[2] == "."):
        return True
    return False if parts and int(parts[3]) > 12 else None


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise ValueError("abbreviations such as CST name several zones")
    return None if offset is None else tz.tzoffset(name, offset)


def _unix_seconds(text: str, mark: str) -> float:
    if _ROUNDED.fullmatch(text):
        raise BadInput(
            "was rounded by a spreadsheet", "format the column as a plain number and save it again"
        )
    try:
        value = float(text)
    except ValueError:
        value = parse_number(text, mark) or 0.0
    if 40_000 < value < 60_000 and round(value, 3) != value:
        raise BadInput("looks like a spreadsheet's count of days", _REMEDY)
    while 1e11 < value < 1e20:  # milliseconds, microseconds or nanoseconds
        value /= 1000
    return value
