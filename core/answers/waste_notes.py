"""Words the totals of an answer about waste, for terminals, pages and notices alike."""

from .. import display
from ..times import MINUTE
from .advice import Advice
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


def footnotes(waste: Waste) -> list[str]:
    """List what the rows leave out, and what limits their figures."""
    notes = []
    if waste.estimated_gpu_hours:
        notes.append("~ An estimate: what underfed hours would save if their GPUs reached 50% efficiency.")
    if waste.exempt:
        left_out = hours_and_cost(waste.exempt_gpu_hours, waste.exempt_cost, waste.currency)
        notes.append(
            f"Exempt, and left out: {left_out}, for {'; '.join(row.reason for row in waste.exempt)}."
        )
    if waste.unallocated_gpu_hours:
        unheld = hours_and_cost(waste.unallocated_gpu_hours, waste.unallocated_cost, waste.currency)
        notes.append(f"Unallocated: {unheld} that nobody is known to hold.")
    if waste.judging_before:
        notes.append(
            f"Hours before {display.moment(waste.judging_before)} UTC are still being judged after an upgrade."
        )
    return notes + limits(waste)


def limits(figures: Recoverable) -> list[str]:
    """Say which hours have no state or no price, and whether any were judged more coarsely than by the minute."""
    notes = []
    if figures.unknown_gpu_hours:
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
