"""Prints a month's showback."""

from ...core import display
from ...core.answers.month import Compared, Month, Week
from ...core.answers.waste import Recoverable
from ...core.answers.waste_notes import change_sentence, hours_and_cost, month_notes, recoverable_sentence
from .terminal import origin_note, paragraph, print_table, say
from .waste import print_waste_rows


def print_month(month: Month) -> None:
    """Print the totals, the rows, the weeks, the largest items, and the fixes and regressions."""
    if not month.origins:
        say(f"No GPU time was found in {month.month}. --month chooses another.")
        return
    held = hours_and_cost(month.gpu_hours, month.cost, month.currency, partial=bool(month.unpriced_gpu_hours))
    paragraph(
        f"In {month.month} jobs held {held}{origin_note(month.origins)}. {recoverable_sentence(month, month.currency)}"
    )
    say()
    cost = [f">{month.currency or 'COST'}"] * (month.cost is not None)
    figures = [">HELD h", *cost, ">RECOVER h", *cost, ">SHARE"]
    named = [*((row.name or "(none)", row) for row in month.rows), ("all", month)]
    rows = ([name, *_cells(row, bool(cost)), *_changes(row)] for name, row in named)
    print_table([month.by.upper(), *figures, ">HELD ±h", ">RECOVER ±h"], rows)
    say()
    print_table(["WEEK", *figures, ">UNALLOCATED h"], (_week(week, bool(cost)) for week in month.weeks))
    if month.largest:
        say()
        print_waste_rows(month.largest, "workflow", month.currency, priced=bool(cost))
    for lines in ([change_sentence(change, month.currency) for change in month.changes], month_notes(month)):
        if lines:
            say()
        for line in lines:
            paragraph(line)


def _cells(row: Recoverable, priced: bool) -> list[str]:
    def cost(amount: float | None) -> list[str]:
        return [display.money(amount, partial=bool(row.unpriced_gpu_hours))] * priced

    held, recoverable = map(display.hours, (row.gpu_hours, row.recoverable_gpu_hours))
    return [
        held,
        *cost(row.cost),
        recoverable,
        *cost(row.recoverable_cost),
        display.percent(row.recoverable_share),
    ]


def _changes(row: Compared) -> list[str]:
    pairs = (
        (row.gpu_hours, row.previous_gpu_hours),
        (row.recoverable_gpu_hours, row.previous_recoverable_gpu_hours),
    )
    return [display.change_in_hours(now, before) for now, before in pairs]


def _week(week: Week, priced: bool) -> list[str]:
    return [
        display.days(week.since, week.until),
        *_cells(week, priced),
        display.hours(week.unallocated_gpu_hours),
    ]
