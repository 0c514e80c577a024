"""Decides how far back detail is kept, in a way that no wrong clock can turn into a loss.

Age counts back from the newest data that is not in the future, and only through time in which a server ran.
A clock that jumps ahead looks like a server that was off, so neither makes anything older.
"""

import logging
import time

import msgspec
import sqlalchemy as sa

from ...core import display
from ...core.intervals import Interval, common, merged
from ...core.settings import Settings
from ...core.times import DAY, HOUR, MINUTE, WEEK, to_datetime
from .caches.rows import newest_cache_time
from .db.database import Store, lock
from .db.state import read_state, write_state
from .rollups.definition import FIVE_MINUTES
from .rollups.periods import HORIZON, MOST_AHEAD_S, Horizon, read_horizon
from .usage.tables import usage

LONGEST_PAUSE_S = HOUR  # between two rounds of expiry, of a server that runs under a steady clock
_KEPT, _CLOCK = "retention", "clock"
_FIRST_FROM = sa.select(
    *(
        sa.select(sa.func.min(usage.c.t))
        .where(usage.c.step == step, usage.c.t >= sa.bindparam("start"))
        .scalar_subquery()
        for step in (FIVE_MINUTES, HOUR, DAY)
    )
)

log = logging.getLogger(__name__)


class _Kept(msgspec.Struct):
    """The seconds for which the last server that applied retention kept minutes and hours."""

    minutes_s: float = 0
    hours_s: float = 0


class _Clock(msgspec.Struct):
    """What the servers' clock has shown."""

    last: int = 0
    pauses: list[Interval] = []
    # A horizon that was taken back, which holds again from the first rows that lost their detail to it.
    suspended: tuple[int, Horizon] | None = None


def move_horizon(connection: sa.Connection, settings: Settings) -> Horizon:
    """Move the horizon up to the settings' ages, or back if it is in the future."""
    now, before = int(time.time()), read_state(connection, _KEPT, _Kept())
    kept = _Kept(settings.keep_minutes, settings.keep_hours)
    old, clock = _locked_horizon(connection, now)
    newest = connection.scalar(
        sa.select(sa.func.max(usage.c.t)).where(usage.c.step == HOUR, usage.c.t <= now)
    )
    cached = newest_cache_time(connection) - MINUTE  # the start of its minute, which may still be running
    horizon = _later(old, _horizon_at(max(newest or 0, cached if cached <= now else 0), kept, clock))
    for name, shortened in (
        ("minutes", kept.minutes_s < before.minutes_s),
        ("hours", kept.hours_s < before.hours_s),
    ):
        start, end = getattr(old, name), getattr(horizon, name)
        if shortened and (_first_row_from(connection, start) or end) < end:
            age, until = display.duration(getattr(kept, f"{name}_s")), display.moment(to_datetime(end))
            message = "keep_%s is now %s: deleting the rows by the %s before %s UTC. Their GPU hours stay"
            log.warning(message, name, age, name[:-1], until)
    clock.pauses = [pause for pause in clock.pauses if pause[1] > horizon.hours]
    for key, value in ((HORIZON, horizon), (_CLOCK, clock), (_KEPT, kept)):
        write_state(connection, key, value)
    return horizon


def expect_history(store: Store, settings: Settings, oldest: int, newest: int) -> None:
    """Move the horizon ahead of a load that is longer than retention, so that it writes only rows that will stay.

    A local command may lack the server's settings, so the longer of the two ages counts.
    """
    now = int(time.time())
    with store.read() as connection:
        old, servers = read_horizon(connection), read_state(connection, _KEPT, _Kept())
        clock = _clock_at(connection, now)
    kept = _Kept(max(servers.minutes_s, settings.keep_minutes), max(servers.hours_s, settings.keep_hours))
    new = _horizon_at(newest, kept, clock) if newest <= now + MOST_AHEAD_S else Horizon()
    new = Horizon(*(moment if moment > oldest else 0 for moment in (new.minutes, new.hours)))
    if new.minutes > old.minutes or _is_ahead(old, now):
        with store.write() as connection:
            old, clock = _locked_horizon(connection, now)
            write_state(connection, HORIZON, _later(old, new))
            write_state(connection, _CLOCK, clock)


def end_of_present(connection: sa.Connection, now: float) -> int | None:
    """Give a boundary of rows between now and the first rows that are dated in the future, if there are any."""
    soon = int(now) + MOST_AHEAD_S
    if (first := _first_row_from(connection, soon)) is None:
        return None
    return next(end for step in (WEEK, DAY, HOUR, FIVE_MINUTES) if (end := soon + -soon % step) <= first)


def _first_row_from(connection: sa.Connection, start: int) -> int | None:
    return min(filter(None, connection.execute(_FIRST_FROM, {"start": start}).one()), default=None)


def _clock_at(connection: sa.Connection, now: int) -> _Clock:
    clock = read_state(connection, _CLOCK, _Clock())
    pauses = [(clock.last, now)] if clock.last and now - clock.last > LONGEST_PAUSE_S else []
    return _Clock(now, common(merged(clock.pauses + pauses), [(0, now)]), clock.suspended)


def _is_ahead(horizon: Horizon, now: int) -> bool:
    return horizon.minutes > now + MINUTE


def _locked_horizon(connection: sa.Connection, now: int) -> tuple[Horizon, _Clock]:
    """Read the horizon. One that a wrong clock pushed into the future is brought back, for new detail to be kept."""
    lock(connection, [HORIZON])
    horizon, clock = read_horizon(connection), _clock_at(connection, now)
    if clock.suspended and (now >= clock.suspended[0] or _is_ahead(horizon, now)):
        horizon, clock.suspended = _later(horizon, clock.suspended[1]), None
    if not _is_ahead(horizon, now):
        return horizon, clock
    # It may be this clock that is wrong. The rows between have lost their detail then, and must not seem whole.
    first = _first_row_from(connection, now + 1)
    if first is not None and first < horizon.minutes:
        clock.suspended = first, horizon
    log.warning(
        "a clock was wrong, and no detail was kept before %s UTC: keeping it again from now on",
        display.moment(to_datetime(horizon.minutes)),
    )
    return Horizon(now + -now % MINUTE, min(horizon.hours, now + -now % MINUTE)), clock


def _horizon_at(newest: int, kept: _Kept, clock: _Clock) -> Horizon:
    end = min(clock.last, newest - newest % HOUR)
    minutes, hours = (_back_from(end, int(age_s), clock.pauses) for age_s in (kept.minutes_s, kept.hours_s))
    return Horizon(minutes // HOUR * HOUR, hours // DAY * DAY)


def _back_from(end: int, age_s: int, pauses: list[Interval]) -> int:
    """Give the moment that is `age_s` before `end`, with the pauses not counted."""
    start = end - age_s
    for first, last in reversed(common(pauses, [(0, end)])):
        if last > start:
            start -= last - first
    return start


def _later(one: Horizon, other: Horizon) -> Horizon:
    hours = max(one.hours, other.hours)
    return Horizon(max(one.minutes, other.minutes, hours), hours)
