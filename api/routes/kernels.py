"""Serves the ranking of kernels across the fleet."""

from fastapi import Response

from ...core.wire.tracing import Kernels
from ..auth import Viewer
from ..http import Limit, Offset, Selected, Since, Until, documents, new_router, respond
from ..reports.kernels import rank_kernels
from ..reports.periods import read_period
from ..services import TheServices

router = new_router("traces")


@router.get("/kernels", **documents(Kernels))
def kernels(
    caller: Viewer,
    services: TheServices,
    selection: Selected,
    since: Since = "7d",
    until: Until = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Response:
    """Kernels by estimated GPU hours: their share of a workflow's traces, times that workflow's GPU hours."""
    with services.store.read() as connection:
        return respond(
            rank_kernels(connection, caller, selection, read_period(connection, since, until), limit, offset)
        )
