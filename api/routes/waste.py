"""Serves what can be recovered, the fleet's totals, and a month's showback."""

from typing import Annotated

from fastapi import Query, Response

from ...core.answers.month import Month, MonthGrouping
from ...core.answers.totals import FleetTotals
from ...core.answers.waste import Waste, WasteGrouping
from ..auth import Viewer
from ..http import Limit, Offset, Selected, Since, Until, documents, new_router, respond
from ..reports.periods import read_period
from ..reports.recovery.month import draw_up_month
from ..reports.recovery.totals import fleet_totals
from ..reports.recovery.waste import list_waste
from ..services import TheServices

router = new_router("waste")


@router.get("/waste", **documents(Waste))
def waste(
    _: Viewer,
    services: TheServices,
    selection: Selected,
    by: Annotated[WasteGrouping, Query(description="What each row sums up")] = "workflow",
    since: Since = "7d",
    until: Until = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Response:
    """GPU hours that can be recovered, largest first: by cost where all of them have a price, else by hours."""
    with services.store.read() as connection:
        return respond(
            list_waste(connection, selection, read_period(connection, since, until), by, limit, offset)
        )


@router.get("/totals", **documents(FleetTotals))
def totals(_: Viewer, services: TheServices, since: Since = "7d", until: Until = None) -> Response:
    """The whole fleet's held and recoverable hours, with no names. A private server shows them to every user."""
    return respond(fleet_totals(services.store, since, until))


@router.get("/report", **documents(Month))
def report(
    _: Viewer,
    services: TheServices,
    selection: Selected,
    month: Annotated[
        str | None,
        Query(description="Such as 2026-12, in UTC; by default the last that is over", max_length=16),
    ] = None,
    by: Annotated[MonthGrouping, Query(description="What each row sums up")] = "team",
) -> Response:
    """A month's held, recoverable and unallocated hours and cost, with its weeks, largest items and changes."""
    with services.store.read() as connection:
        return respond(draw_up_month(connection, selection, month, by))
