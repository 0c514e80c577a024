"""Prints what can be recovered."""

from collections.abc import Iterable

from ...core import display
from ...core.answers.advice import Advice
from ...core.answers.waste import Recoverable, Waste, WasteRow
from ...core.answers.waste_notes import advice_sentence, footnotes, recoverable_sentence
from .terminal import describe_period, origin_note, paragraph, print_table, say, say_if_more, say_no_gpu_time


def print_waste(waste: Waste, offset: int = 0) -> None:
    """Print the totals, one page of rows, and what the rows leave out."""
    when = describe_period(waste.since, waste.until)
    if not waste.origins:
        say_no_gpu_time(waste.since, waste.until)
        return
    paragraph(
        f"Jobs held {display.hours(waste.gpu_hours)} GPU hours {when}{origin_note(waste.origins)}. "
        f"{recoverable_sentence(waste, waste.currency)}"
    )
    if waste.rows:
        say()
        print_waste_rows(waste.rows, waste.by, waste.currency, priced=waste.cost is not None)
    elif waste.total:
        say(f"--offset {offset} is past the last of {waste.total:,} rows.")
    say_if_more(waste.rows, offset, waste.total)
    if notes := footnotes(waste):
        say()
    for note in notes:
        paragraph(note)


def print_waste_rows(rows: Iterable[WasteRow], by: str, currency: str | None, *, priced: bool) -> None:
    named = ["WORKFLOW"] * (by == "job") + ["USER"] * (by in ("workflow", "job"))
    hours = [">HELD h", ">UNUSED", ">HUNG", ">UNDERFED~", ">RECOVER h"]
    headers = [by.upper(), *named, *hours, *[f">{currency or 'COST'}"] * priced, "CAUSE", "ACTION"]
    print_table(headers, (_cells(row, named, priced) for row in rows))


def _cells(row: WasteRow, named: list[str], priced: bool) -> list[str]:
    names = (row.name, *(getattr(row, header.lower()) for header in named))
    hours = (
        row.gpu_hours,
        row.unused_gpu_hours,
        row.hung_gpu_hours,
        row.estimated_gpu_hours,
        row.recoverable_gpu_hours,
    )
    cost = [display.money(row.recoverable_cost, partial=bool(row.unpriced_gpu_hours))] * priced
    return [
        *(name or display.DASH for name in names),
        *map(display.hours, hours),
        *cost,
        row.cause or display.DASH,
        row.action or display.DASH,
    ]


def print_recoverable(
    figures: Recoverable, currency: str | None, cause: str | None, action: str | None
) -> None:
    """Print what one job or workflow can recover, if anything, and what to do."""
    if figures.recoverable_gpu_hours:
        why = f"Cause: {cause}. " if cause else ""
        paragraph(
            f"{recoverable_sentence(figures, currency)} {why}{action or 'That is too little to act on'}."
        )


def print_advice(advice: Iterable[Advice], currency: str | None) -> None:
    for each in advice:
        paragraph(advice_sentence(each, currency), "Advice: ", "        ")
