"""Words the totals of an answer about waste, for terminals, pages and notices alike."""

from .. import display
from ..times import MINUTE
from .advice import Advice
from .changes import Change, Saving
from .month import Month
from .waste import Recoverable, Waste


def hours_and_cost(hours: float, cost: float | None, currency: str | None, *, partial: bool = False) -> str:
    """Write `12.0 GPU hours (30 USD)`, leaving out a cost that is unknown."""
    priced = "" if cost is None else f" ({display.money(cost, currency, partial=partial)})"
    return f"{display.hours(hours)} GPU hours{priced}"


def recoverable_sentence(figures: Recoverable, currency: str | None) -> str:
    """Say how much can be recovered, and how much of that is measured."""
    if not figures.recoverable_gpu_hours:
        return "None is known to be recoverable."
    partial = bool(figures.unpriced_gpu_hours)
    whole = hours_and_cost(figures.recoverable_gpu_hours, figures.recoverable_cost, currency, partial=partial)
    measured = display.hours(max(0.0, figures.recoverable_gpu_hours - figures.estimated_gpu_hours))
    estimated = display.hours(figures.estimated_gpu_hours)
    return f"{whole} can be recovered: {measured} measured as unused or hung, and {estimated} estimated."


def advice_sentence(advice: Advice, currency: str | None) -> str:
    """Give a piece of advice with its saving, where that is known."""
    if advice.saving_gpu_hours is not None:
        saving = hours_and_cost(advice.saving_gpu_hours, advice.saving_cost, currency)
    elif advice.saving_cost is not None:
        saving = display.money(advice.saving_cost, currency)
    else:
        return f"{advice.text}."
    return f"{advice.text}. That would have saved up to {saving}."


def change_sentence(change: Change, currency: str | None) -> str:
    """Say what changed on which day, and what that saves or costs each week."""
    figure = "its FLOP utilisation" if change.figure == "flop_util" else "its recoverable share"
    cost = None if change.weekly_cost is None else abs(change.weekly_cost)
    weekly = hours_and_cost(abs(change.weekly_gpu_hours), cost, currency)
    return (
        f"{change.kind.capitalize()} in {change.workflow} on {change.day}: {figure} went from "
        f"{display.percent(change.before)} to {display.percent(change.after)}, which "
        f"{'saves' if change.kind == 'fix' else 'costs'} about {weekly} a week."
    )


def saving_sentence(saving: Saving) -> str:
    """Say how the recoverable hours of two equally long times differ."""
    before, after = map(display.hours, (saving.before_gpu_hours, saving.after_gpu_hours))
    start = f"In {display.duration(saving.length_s)} on each side, recoverable GPU hours went from {before} to {after}"
    if saving.gpu_hours is None:
        return f"{start}. That is no saving: the GPU model, or the way it was measured, changed too."
    cost = None if saving.cost is None else abs(saving.cost)
    amount = hours_and_cost(abs(saving.gpu_hours), cost, saving.currency)
    return f"{start}. For the same work, that is {amount} {'saved' if saving.gpu_hours >= 0 else 'more'}."


def footnotes(waste: Waste) -> list[str]:
    """List what the rows leave out, and what limits their figures."""
    return _left_out(waste, f", for {'; '.join(row.reason for row in waste.exempt)}" if waste.exempt else "")


def month_notes(month: Month) -> list[str]:
    """List what a month is compared with, what its rows leave out, and what limits their figures."""
    before = display.days(month.previous_since, month.previous_until)
    compared = [] if month.previous_gpu_hours is None else [f"Changes in hours (±h) are against {before}."]
    return compared + _left_out(month, "")


def _left_out(answer: Waste | Month, reasons: str) -> list[str]:
    notes = []
    if answer.estimated_gpu_hours:
        notes.append("~ An estimate: what underfed hours would save if their GPUs reached 50% efficiency.")
    if answer.exempt_gpu_hours or reasons:
        exempt = hours_and_cost(answer.exempt_gpu_hours, answer.exempt_cost, answer.currency)
        notes.append(f"Exempt, and not counted as recoverable: {exempt}{reasons}.")
    if answer.unallocated_gpu_hours:
        unheld = hours_and_cost(answer.unallocated_gpu_hours, answer.unallocated_cost, answer.currency)
        notes.append(f"Unallocated: {unheld} that nobody is known to hold.")
    return notes + limits(answer)


def limits(figures: Recoverable) -> list[str]:
    """Say which hours have no state or no price, and whether any were judged more coarsely than by the minute."""
    notes = []
    if judging := getattr(figures, "judging_before", None):
        notes.append(f"Hours before {display.moment(judging)} UTC are still being judged after an upgrade.")
    elif figures.unknown_gpu_hours:
        notes.append(
            f"Not judged, for want of readings: {display.hours(figures.unknown_gpu_hours)} GPU hours."
        )
    if figures.unpriced_gpu_hours:
        unpriced = display.hours(figures.unpriced_gpu_hours)
        notes.append(
            f"{unpriced} GPU hours have no price, and are in no cost: `warpwatch rules set` gives prices."
        )
    if (figures.judged_step_s or 0) > MINUTE:
        step = display.duration(figures.judged_step_s)
        notes.append(f"Some hours were judged by means of up to {step}, which hide shorter idle spells.")
    return notes
