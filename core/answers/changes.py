"""Fixes, regressions and savings, as the API gives them. docs/report.md defines each figure."""

from datetime import date
from typing import Literal

from msgspec import Struct


class Change(Struct, kw_only=True):
    workflow: str
    user: str | None  # null when unknown, or when there are several
    team: str | None
    kind: Literal["fix", "regression"]
    day: date  # the first of the new level, in UTC
    figure: Literal["recoverable_share", "flop_util"]
    before: float
    after: float
    # What it saves each week, for the same work. A regression's are negative.
    weekly_gpu_hours: float
    weekly_cost: float | None


class Saving(Struct, kw_only=True):
    """Recoverable hours in `length_s` before a change and after it, and what the same work takes less now."""

    length_s: int
    before_gpu_hours: float
    after_gpu_hours: float
    gpu_hours: float | None  # null if the two were not measured alike
    cost: float | None  # at the prices that held afterwards
    currency: str | None
