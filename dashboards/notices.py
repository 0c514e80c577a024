"""Draws the Notices page, on which owners also set their exemptions."""

import time

from fastapi import Request, Response

from ..api.auth import Viewer
from ..api.http import Limit, Offset
from ..api.notices.exempting import list_exemptions
from ..api.notices.listing import list_notices
from ..api.services import TheServices
from ..core.times import DAY, to_datetime
from .frame import page_router, render

router = page_router()


@router.get("/notices")
def notices(
    caller: Viewer, request: Request, services: TheServices, limit: Limit = 50, offset: Offset = 0
) -> Response:
    with services.store.read() as connection:
        found = list_notices(connection, caller, limit, offset)
        exemptions = list_exemptions(connection, caller)
    settings, now = services.settings, time.time()
    days = settings.owner_exempt_days
    return render(
        request,
        "notices",
        caller,
        notices=found,
        exemptions=exemptions.rows,
        days=[to_datetime(now + ahead * DAY).date() for ahead in (0, 1, days)] if days else None,
        sending=bool(settings.notify),
        limit=limit,
        offset=offset,
    )
