"""Serves embedding caches' hit rates."""

from typing import Annotated

from fastapi import Query, Response

from ...core.answers.caches import Caches
from ...core.wire.cache import MAX_RANK
from ..auth import Viewer
from ..http import Limit, Offset, Selected, Since, Until, documents, new_router, respond
from ..reports.caches import describe_caches
from ..reports.periods import read_period
from ..services import TheServices

router = new_router("caches")


@router.get("/caches", **documents(Caches))
def caches(
    _: Viewer,
    services: TheServices,
    selection: Selected,
    since: Since = "7d",
    until: Until = None,
    rank: Annotated[int | None, Query(description="Only this rank", ge=0, le=MAX_RANK)] = None,
    target: Annotated[float, Query(description="The hit rate to size caches for", gt=0, le=1)] = 0.95,
    limit: Limit = 500,
    offset: Offset = 0,
) -> Response:
    """Hit rates by table and tier, stage times, sizing advice, and SM efficiency over the same minutes."""
    with services.store.read() as connection:
        period = read_period(connection, since, until)
        return respond(
            describe_caches(
                connection, selection, period, rank=rank, target=target, limit=limit, offset=offset
            )
        )
