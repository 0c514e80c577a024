"""Figures as a report's sentences give them."""

from ...core import display


def time(microseconds: float | None) -> str:
    return display.duration(None if microseconds is None else microseconds / 1e6)


def share(part: float, whole: float = 1) -> str:
    return display.percent(part / whole if whole else None)


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"
