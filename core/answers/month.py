"""A month's showback, as the API gives it. docs/report.md defines each figure."""

from datetime import datetime
from typing import Literal

from ..wire.batch import Origin
from .changes import Change
from .waste import Recoverable, WasteRow

MonthGrouping = Literal["team", "user", "workflow", "cluster", "model", "package", "host"]


class Compared(Recoverable, kw_only=True):
    """With the same figures for the month before, which are null if nothing at all is stored for it."""

    previous_gpu_hours: float | None  # `gpu_hours` of the month before (null if nothing is stored for it)
    # `cost` of the month before (null if nothing is stored for it, or has a price)
    previous_cost: float | None
    # `recoverable_gpu_hours` of the month before (null if nothing is stored for it)
    previous_recoverable_gpu_hours: float | None
    # `recoverable_cost` of the month before (null if nothing is stored for it, or has a price)
    previous_recoverable_cost: float | None


class MonthRow(Compared, kw_only=True):
    name: str | None  # As in RankedRow


class Week(Recoverable, kw_only=True):
    """From a Monday to the next in UTC, as far as that lies in the month."""

    since: datetime  # The start of the week, or of the month if that is later
    until: datetime  # Its end, not included
    unallocated_gpu_hours: float  # As in Waste


class Month(Compared, kw_only=True):
    month: str  # Such as `2026-12`, in UTC
    since: datetime  # The start of the month
    until: datetime  # Its end, not included. If it is not over, the end of this minute
    previous_since: datetime  # The start of the month before
    # Its end. If this month is not over, as far into that one as `until` is into this
    previous_until: datetime
    by: MonthGrouping  # As in Ranking
    currency: str | None  # As in Waste
    unallocated_gpu_hours: float  # As in Waste
    unallocated_cost: float | None  # As in Waste
    exempt_gpu_hours: float  # As in Waste
    exempt_cost: float | None  # As in Waste
    judging_before: datetime | None  # As in Waste
    origins: list[Origin]  # As in Ranking
    # Each group of either month, largest first: by cost if all hours have a price, else by hours
    rows: list[MonthRow]
    weeks: list[Week]  # The month's totals, week by week
    largest: list[WasteRow]  # The ten workflows with most to recover, each user's apart
    changes: list[Change]  # As in WorkflowDetail
