"""Serves what can be recovered."""

from typing import Annotated

from fastapi import Query, Response

from ...core.answers.waste import Waste, WasteGrouping
from ..auth import Viewer
from ..http import Limit, Offset, Selected, Since, Until, documents, new_router, respond
from ..reports.periods import read_period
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
