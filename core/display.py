"""Formats figures for people, on terminals and pages alike. Unknown is a dash."""

import time
from datetime import datetime, timedelta

DASH = "-"


def number(value: float | None, digits: int = 1) -> str:
    """Format a number with thousands separators and `digits` decimals."""
    return DASH if value is None else f"{value:,.{digits}f}"


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, such as `1 GPU` or `2,048 GPUs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(fraction: float | None, digits: int = 0) -> str:
    """Format a fraction of 1 as a percentage."""
    return DASH if fraction is None else f"{fraction * 100:.{digits}f}%"


def hours(value: float | None) -> str:
    """Format hours, with enough decimals that a few seconds do not read as zero."""
    if value is None or value >= 10:
        return number(value, 0 if value and value >= 1000 else 1)
    return number(value, 4 if 0 < value < 0.1 else 2)


def change_in_hours(now: float, before: float | None) -> str:
    """Format by how many hours a figure grew, with its sign."""
    return DASH if before is None else f"{'-' if now < before else '+'}{hours(abs(now - before))}"


def money(amount: float | None, currency: str | None = None, *, partial: bool = False) -> str:
    """Format a cost. One that is `partial` leaves out hours with no price, so it is only a lower bound."""
    if amount is None:
        return DASH
    return f"{'≥' * partial}{number(amount, 0 if abs(amount) >= 100 else 2)} {currency or ''}".rstrip()


def duration(seconds: float | None) -> str:
    """Format seconds in the unit that suits them, from µs to days."""
    if seconds is None:
        return DASH
    units = ((172800, 86400, "d"), (7200, 3600, "h"), (120, 60, "min"), (1, 1, "s"), (1e-3, 1e-3, "ms"))
    size, unit = next(((size, unit) for least, size, unit in units if abs(seconds) >= least), (1e-6, "µs"))
    return f"{_three_digits(seconds / size)} {unit}"


def moment(when: datetime | None) -> str:
    """Format a date and time to the minute."""
    return when.strftime("%Y-%m-%d %H:%M") if when else DASH


def days(since: datetime, until: datetime) -> str:
    """Format the days from one moment up to but not including another."""
    return f"{since:%Y-%m-%d} to {until - timedelta(seconds=1):%m-%d}"


def ago(when: datetime | None) -> str:
    """Format how long ago a moment was."""
    return f"{duration(max(1, time.time() - when.timestamp()) // 1)} ago" if when else DASH


def size(byte_count: float | None) -> str:
    """Format bytes in the binary unit that suits them."""
    if byte_count is None:
        return DASH
    power = next((power for power in (4, 3, 2, 1) if abs(byte_count) >= 1024**power), 0)
    return f"{_three_digits(byte_count / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
