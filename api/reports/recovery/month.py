"""Draws up a month's showback: who held what, what it cost, what can be recovered, and what changed."""

import re
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from dateutil.relativedelta import relativedelta

from ....core.answers.month import Month, MonthGrouping, MonthRow, Week
from ....core.errors import BadInput
from ....core.intervals import cut
from ....core.times import DAY, MINUTE, WEEK, to_datetime
from ...store.columns.groups import Groups, first_in_order
from ...store.columns.reading import read_rows
from ...store.db.database import Connection
from ...store.rollups.periods import Period, on_boundaries, read_horizon
from ...store.usage.labels import read_rules
from ...store.usage.sums import Selection, stored_days
from ..selections import require_known_if_named
from .accounts import Account, Books
from .changes import find_changes
from .waste import waste_in

LARGEST_SHOWN = 10
WORKFLOWS_WATCHED = 200  # for changes: the largest of this month and the one before
_MONDAY = 4 * DAY  # after the first of January 1970


class _MonthAccounts:
    """The month, or the one before it, by the names of one grouping."""

    def __init__(self, books: Books, by: MonthGrouping) -> None:
        self.rows = {name: account for (name,), account in books.by_names(by).items()}
        self.held, [self.unallocated], self.origins = books.total(), books.unallocated(), books.rows.origins()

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
    rules, weeks = read_rules(connection), list(_weeks(period))
    starts, by_job = [week.start for week in weeks], by == "host"
    books = Books(connection, rules, selection, period, by_job=by_job, cuts=starts)
    current, previous = (
        _MonthAccounts(books, by),
        _MonthAccounts(Books(connection, rules, selection, before, by_job=by_job), by),
    )
    by_week = Groups(np.searchsorted(starts[1:], books.rows["t"], "right"), len(weeks))
    if not len(books.rows):
        require_known_if_named(connection, selection)
    waste = waste_in(connection, books, "workflow", LARGEST_SHOWN)
    rows = [
        MonthRow(
            **current.figures_of(current.rows.get(name)),
            **previous.as_previous(previous.rows.get(name)),
            name=name or None,
        )
        for name in sorted({*current.rows, *previous.rows})
    ]
    by_cost = current.held.priced_us == current.held.gpu_us
    rows.sort(key=lambda row: ((row.cost or 0) if by_cost else 0, row.gpu_hours), reverse=True)
    watched = _largest_workflows(connection, selection, [before, period])
    return Month(
        **current.held.figures(),
        **previous.as_previous(previous.held),
        month=f"{first:%Y-%m}",
        since=first,
        until=to_datetime(period.end),
        previous_since=to_datetime(before.start),
        previous_until=to_datetime(before.end),
        by=by,
        currency=rules.currency,
        unallocated_gpu_hours=current.unallocated.gpu_hours,
        unallocated_cost=current.unallocated.cost,
        exempt_gpu_hours=waste.exempt_gpu_hours,
        exempt_cost=waste.exempt_cost,
        judging_before=waste.judging_before,
        origins=current.origins,
        rows=rows,
        weeks=[
            Week(
                **held.figures(),
                since=to_datetime(week.start),
                until=to_datetime(week.end),
                unallocated_gpu_hours=unallocated.gpu_hours,
            )
            for week, held, unallocated in zip(
                weeks, books.accounts(by_week).listed(), books.unallocated(by_week), strict=True
            )
        ],
        largest=waste.rows,
        changes=find_changes(connection, rules, selection, period, watched),
    )


def _largest_workflows(connection: Connection, selection: Selection, periods: Sequence[Period]) -> list[str]:
    rows = read_rows(connection, selection, periods)
    groups = rows.group("workflow")
    name = rows.reader("workflow", groups.examples)
    largest = first_in_order(
        np.flatnonzero(groups.codes), [groups.sum(rows["gpu_us"])], name, WORKFLOWS_WATCHED
    )
    return list(map(name, largest))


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
