"""Sums up the whole fleet, which even the users of a private server may see."""

from ....core.answers.totals import FleetTotals
from ...store.access.sight import seeing
from ...store.db.database import Store
from ...store.usage.sums import Selection
from ..periods import read_period
from .waste import list_waste


def fleet_totals(store: Store, since: str, until: str | None) -> FleetTotals:
    """Sum a period over every user. It takes no filter, with which one user could be picked out."""
    with seeing(None), store.read() as connection:
        waste = list_waste(connection, Selection(), read_period(connection, since, until), "cluster", limit=0)
    return FleetTotals(**{name: getattr(waste, name) for name in FleetTotals.__struct_fields__})
