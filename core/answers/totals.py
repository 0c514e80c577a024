"""What the API answers about the whole fleet, to anybody."""

from datetime import datetime

from ..wire.batch import Origin
from .waste import Recoverable


class FleetTotals(Recoverable, kw_only=True):
    """All that jobs held in a period, as `Waste` counts it, with no name."""

    since: datetime | None  # As in Dated
    until: datetime | None  # As in Dated
    currency: str | None  # As in Waste
    unallocated_gpu_hours: float  # As in Waste
    origins: list[Origin]  # As in Ranking
