"""Reads periods as callers type them."""

import math
import re
import time

from ...core.errors import BadInput
from ...core.times import DAY, HOUR, LAST_MOMENT, MINUTE, is_duration, parse_duration, parse_iso
from ..store.db.database import Connection
from ..store.horizon import end_of_present
from ..store.rollups.periods import FOREVER, Period, on_boundaries, read_horizon


def read_period(connection: Connection, since: str, until: str | None = None) -> Period:
    """Turn `since` and `until` into a period whose ends lie on the boundaries of stored rows."""
    now = time.time()
    start = 0 if since.strip().lower() == "all" else parse_moment(since, now)
    end = FOREVER if (until or "now").strip().lower() == "now" else parse_moment(until or "", now)
    if start >= end:
        raise BadInput(f"the period from {since!r} to {until!r} is empty", "`since` must come before `until`")
    period = on_boundaries(start, end, read_horizon(connection))
    # "Until now" needs an end only where a wrong clock has filed time in the future.
    if end == FOREVER and 0 < start <= now and (present := end_of_present(connection, now)):
        return Period(period.start, present)
    return period


def parse_moment(text: str, now: float) -> int:
    """Return the Unix seconds of a date, a Unix time or a time ago.

    A time ago, such as `7d`, moves back to a whole hour or day if that adds at most a 24th.
    """
    text = text.strip()
    if is_duration(text):
        ago = parse_duration(text)
        moment = now - ago
        moment -= moment % (DAY if ago >= 24 * DAY else HOUR if ago >= DAY else MINUTE)
    elif re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", text):
        moment = float(text)
    else:
        try:
            # A URL turns the plus of an offset that was not escaped into a space.
            moment = parse_iso(re.sub(r"(?<=:\d\d) (?=\d\d:?\d\d$)", "+", text.upper().replace("/", "-")))
        except ValueError:
            examples = "7d, 90m, 2026-03-31 or 2026-03-31T14:00 (UTC unless it has an offset)"
            raise BadInput(f"{text!r} is not a time", f"write it like {examples}") from None
    return min(max(0, math.floor(moment)), LAST_MOMENT)
