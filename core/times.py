"""Parses durations and moments as people type them."""

import re
from datetime import UTC, date, datetime

from .errors import BadInput

MINUTE = 60
HOUR = 3600
DAY = 86400
WEEK = 7 * DAY
LAST_MOMENT = 253402300799  # the end of year 9999

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": MINUTE, "min": MINUTE, "h": HOUR, "d": DAY, "w": WEEK}
_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|min|s|m|h|d|w)"
_DURATION = re.compile(f"(?:{_PART} ?)+", re.ASCII)


def is_duration(text: str) -> bool:
    """Say whether `parse_duration` accepts this text."""
    return _DURATION.fullmatch(text.strip().lower()) is not None


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as `500ms`, `10m` or `1h30m`."""
    if not is_duration(text):
        raise BadInput(
            f"{text!r} is not a duration", "give a number and a unit, such as 500ms, 60s, 10m or 7d"
        )
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_PART, text.lower()))


def parse_iso(text: str) -> float:
    """Return the Unix seconds of an ISO 8601 date or time, which is UTC unless it says otherwise."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def midnight(day: date) -> int:
    """Return the Unix seconds at which a day begins in UTC."""
    return int(parse_iso(day.isoformat()))


def to_datetime(seconds: float) -> datetime:
    """Convert Unix seconds to a datetime in UTC."""
    return datetime.fromtimestamp(seconds, UTC)
