"""A month's showback, as the API gives it. docs/report.md defines each figure."""

from datetime import datetime
from typing import Literal

from ..wire.batch import Origin
from .changes import Change
from .waste import Recoverable, WasteRow

MonthGrouping = Literal["team", "user", "workflow", "cluster", "model", "package", "host"]


class Compared(Recoverable, kw_only=True):
    """With the same figures for the month before, which are null if nothing at all is stored for it."""

    previous_gpu_hours: float | None
    previous_cost: float | None
    previous_recoverable_gpu_hours: float | None
    previous_recoverable_cost: float | None


class MonthRow(Compared, kw_only=True):
    name: str | None


class Week(Recoverable, kw_only=True):
    """From a Monday to the next in UTC, as far as that lies in the month."""

    since: datetime
    until: datetime
    unallocated_gpu_hours: float


class Month(Compared, kw_only=True):
    month: str
    since: datetime
    until: datetime  # before the month's end, if it is not over
    previous_since: datetime
    previous_until: datetime  # as far into that month as `until` is into this one, if this one is not over
    by: MonthGrouping
    currency: str | None
    unallocated_gpu_hours: float
    unallocated_cost: float | None
    exempt_gpu_hours: float
    exempt_cost: float | None
    judging_before: datetime | None
    origins: list[Origin]
    rows: list[MonthRow]
    weeks: list[Week]
    largest: list[WasteRow]
    changes: list[Change]
