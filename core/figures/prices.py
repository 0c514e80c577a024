"""Prices GPU hours by model, cluster and date, and says which hours are exempt from being called waste."""

from collections.abc import Iterable, Sequence
from datetime import date
from itertools import pairwise
from statistics import fmean
from typing import Annotated

from msgspec import Meta, Struct

from ..intervals import Interval
from ..times import DAY, midnight
from ..wire.batch import Name
from .gpu_models import names_model


class Price(Struct, forbid_unknown_fields=True, frozen=True, kw_only=True, omit_defaults=True):
    # What an hour of a whole GPU costs, in the rules' `currency`
    per_hour: Annotated[float, Meta(ge=0, le=1e9)]
    model: Name = ""  # Whole words of the GPU's name, such as `H100` (empty for every model)
    cluster: Name | None = None  # Only on this cluster (null for every one)
    since: date | None = None  # From the start of this day in UTC (null for all time)

    @property
    def start(self) -> int:
        return midnight(self.since) if self.since else 0


class Exemption(Struct, forbid_unknown_fields=True, frozen=True, kw_only=True, omit_defaults=True):
    """GPU time that has all the names given here, up to the end of `until` in UTC."""

    reason: Annotated[Name, Meta(min_length=1)]  # As in ExemptionRequest
    until: date  # As in OwnerExemption
    workflow: Name | None = None  # Only this workflow's time (null for any)
    user: Name | None = None  # Only this user's time (null for any)
    team: Name | None = None  # Only this team's time (null for any)
    job: Name | None = None  # Only this job's time, by its id, its alias or its array's id (null for any)
    cluster: Name | None = None  # As in Price

    @property
    def end(self) -> int:
        return midnight(self.until) + DAY

    def covers(
        self, *, workflow: str, user: str, team: str, cluster: str, job_names: Sequence[str] = ()
    ) -> bool:
        """Say whether time with these names is meant. A job goes by its id, its alias and its array's id."""
        named = zip(
            (self.workflow, self.user, self.team, self.cluster), (workflow, user, team, cluster), strict=True
        )
        return all(own in (None, name) for own, name in named) and self.job in (None, *job_names)


def price_per_hour(prices: Iterable[Price], model: str, cluster: str, moment: int) -> float | None:
    """Find the price at a moment: the most specific entry that has begun, and of those the latest."""
    fitting = (
        price
        for price in prices
        if price.start <= moment and price.cluster in (None, cluster) and names_model(price.model, model)
    )
    best = max(
        fitting, key=lambda price: (price.cluster is not None, len(price.model), price.start), default=None
    )
    return best and best.per_hour


def mean_price(prices: Sequence[Price], model: str, cluster: str, interval: Interval) -> float | None:
    """Give the mean price over an interval, or None if some of it has no price."""
    start, end = interval
    pieces = list(
        pairwise([start, *sorted({each.start for each in prices if start < each.start < end}), end])
    )
    found = [price_per_hour(prices, model, cluster, first) for first, _ in pieces]
    known = [each for each in found if each is not None]
    return fmean(known, [max(1, last - first) for first, last in pieces]) if known == found else None
