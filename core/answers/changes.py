"""Fixes, regressions and savings, as the API gives them. docs/report.md defines each figure."""

from datetime import date
from typing import Literal

from msgspec import Struct


class Change(Struct, kw_only=True):
    workflow: str  # The workflow that changed
    user: str | None  # As in RankedRow
    team: str | None  # As in RankedRow
    kind: Literal["fix", "regression"]  # Whether it got better or worse
    day: date  # The first day of the new level, in UTC
    figure: Literal["recoverable_share", "flop_util"]  # The figure that changed
    before: float  # Its level until that day (0 to 1)
    after: float  # Its level from that day on (0 to 1)
    weekly_gpu_hours: float  # What it saves each week, for the same work (negative for a regression)
    weekly_cost: float | None  # The same in money (null if any of the later hours has no price)


class Saving(Struct, kw_only=True):
    """Recoverable hours in `length_s` before a change and after it, and what the same work takes less now."""

    length_s: int  # Seconds compared on each side
    before_gpu_hours: float  # Recoverable GPU hours before the change, exempt ones included
    after_gpu_hours: float  # The same after it
    # GPU hours that the same work takes less (negative if more; null if the two were not measured alike)
    gpu_hours: float | None
    # The same in money, at the prices that held afterwards (null if that is null, or has no price)
    cost: float | None
    currency: str | None  # As in Waste
