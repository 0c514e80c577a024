"""Format figures for a report's sentences."""

from ...core import display


def time(microseconds: float | None) -> str:
    """Format microseconds in the unit that suits them."""
    return display.duration(None if microseconds is None else microseconds / 1e6)


def share(part: float, whole: float = 1) -> str:
    """Format `part / whole` as a percentage."""
    return display.percent(part / whole if whole else None)


def count(number: float, noun: str) -> str:
    """Format a number with its noun, such as "3 stalls"."""
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"
