"""Draws up a month's showback: who held what, what it cost, what can be recovered, and what changed."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from dateutil.relativedelta import relativedelta

from ....core.answers.month import Month, MonthGrouping, MonthRow, Week
from ....core.errors import BadInput
from ....core.intervals import cut
from ....core.rules import Rules
from ....core.times import DAY, MINUTE, WEEK, to_datetime
from ....core.wire.batch import Origin
from ...store.db.database import Connection
from ...store.rollups.periods import Period, on_boundaries, read_horizon
from ...store.usage.labels import read_rules
from ...store.usage.sums import Selection, stored_days
from .accounts import Account, entries
from .changes import find_changes
from .waste import list_waste

LARGEST_SHOWN = 10
WORKFLOWS_WATCHED = 200  # for changes: the largest of this month and the one before
_MONDAY = 4 * DAY  # after the first of January 1970


class _Books:
    """Some periods' time, by the names of one grouping."""

    def __init__(self) -> None:
        self.held, self.unallocated = Account(), Account()
        self.rows: dict[str, Account] = defaultdict(Account)
        self.workflows: Counter[str] = Counter()
        self.origins: set[Origin] = set()

    def read(
        self, connection: Connection, rules: Rules, selection: Selection, period: Period, by: MonthGrouping
    ) -> Week:
        """Add a period, and return its own totals."""
        held, unallocated = Account(), Account()
        for entry in entries(connection, rules, selection, period, [by] if by in ("host", "package") else []):
            part = entry.part
            self.origins.add(part.origin)
            if part.workflow:
                self.workflows[part.workflow] += part.gpu_us
                accounts = held, self.held, self.rows[part.extra[0] if part.extra else getattr(part, by)]
            else:
                accounts = unallocated, self.unallocated
            for account in accounts:
                account.add(entry)
        since, until = map(to_datetime, period)
        return Week(**held.figures(), since=since, until=until, unallocated_gpu_hours=unallocated.gpu_hours)

    def figures_of(self, account: Account | None) -> dict[str, Any]:
        """Holding nothing costs nothing, where there are prices."""
        free = {"cost": 0.0, "recoverable_cost": 0.0} if self.held.priced_us and not account else {}
        return (account or Account()).figures() | free

    def as_previous(self, account: Account | None) -> dict[str, Any]:
        figures = self.figures_of(account)
        names = "gpu_hours", "cost", "recoverable_gpu_hours", "recoverable_cost"
        return {f"previous_{name}": figures[name] if self.origins else None for name in names}


def draw_up_month(
    connection: Connection, selection: Selection, month: str | None, by: MonthGrouping
) -> Month:
    """Draw up a month in UTC, such as `2026-12`: by default the last that is over, or else the latest with data."""
    first = _parse_month(month) if month else _default_month(connection)
    start, end, earlier = (int((first + relativedelta(months=months)).timestamp()) for months in (0, 1, -1))
    now = int(time.time()) // MINUTE * MINUTE + MINUTE
    if start >= now:
        raise BadInput(f"the month {first:%Y-%m} has not begun", "give an earlier one")
    period = Period(start, min(end, now))
    before = Period(earlier, start if end <= now else min(start, earlier + now - start))
    before = on_boundaries(*before, read_horizon(connection))
    rules, books, previous = read_rules(connection), _Books(), _Books()
    weeks = [books.read(connection, rules, selection, week, by) for week in _weeks(period)]
    previous.read(connection, rules, selection, before, by)
    waste = list_waste(connection, selection, period, limit=LARGEST_SHOWN)
    rows = [
        MonthRow(
            **books.figures_of(books.rows.get(name)),
            **previous.as_previous(previous.rows.get(name)),
            name=name or None,
        )
        for name in sorted({*books.rows, *previous.rows})
    ]
    by_cost = books.held.priced_us == books.held.gpu_us
    rows.sort(key=lambda row: ((row.cost or 0) * by_cost, row.gpu_hours), reverse=True)
    watched = [name for name, _ in (books.workflows + previous.workflows).most_common(WORKFLOWS_WATCHED)]
    return Month(
        **books.held.figures(),
        **previous.as_previous(previous.held),
        month=f"{first:%Y-%m}",
        since=first,
        until=to_datetime(period.end),
        previous_since=to_datetime(before.start),
        previous_until=to_datetime(before.end),
        by=by,
        currency=rules.currency,
        unallocated_gpu_hours=books.unallocated.gpu_hours,
        unallocated_cost=books.unallocated.cost,
        exempt_gpu_hours=waste.exempt_gpu_hours,
        exempt_cost=waste.exempt_cost,
        judging_before=waste.judging_before,
        origins=sorted(books.origins),
        rows=rows,
        weeks=weeks,
        largest=waste.rows,
        changes=find_changes(connection, rules, selection, period, watched),
    )


def _weeks(period: Period) -> Iterable[Period]:
    return (
        Period(a + _MONDAY, b + _MONDAY) for a, b in cut(period.start - _MONDAY, period.end - _MONDAY, WEEK)
    )


def _parse_month(text: str) -> datetime:
    found = re.fullmatch(r"(19[7-9]\d|[2-8]\d{3})[-/.](0?[1-9]|1[0-2])", text.strip(), re.ASCII)
    if not found or found[1] == "1970":
        raise BadInput(f"{text!r} is not a month", "write it like 2026-12")
    return datetime(int(found[1]), int(found[2]), 1, tzinfo=UTC)


def _default_month(connection: Connection) -> datetime:
    def month_of(moment: float) -> datetime:
        return to_datetime(moment).replace(day=1, hour=0, minute=0, second=0, microsecond=0)

    last_over = month_of(time.time()) - relativedelta(months=1)
    stored = stored_days(connection)
    if stored is None or stored.end <= 32 * DAY:
        return last_over
    return min(month_of(time.time()), max(month_of(stored.start), min(last_over, month_of(stored.end - 1))))
