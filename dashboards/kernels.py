"""Draws the Kernels page."""

from fastapi import Request, Response

from ..api.auth import Viewer
from ..api.http import Limit, Offset, Selected, Since, Until
from ..api.reports.kernels import rank_kernels
from ..api.reports.names import list_names
from ..api.reports.periods import read_period
from ..api.services import TheServices
from ..api.store.traces.kernels import kernel_id
from ..core.wire.tracing import FleetKernel
from .frame import MOST_CSV_ROWS, Format, csv_download, page_router, render

router = page_router()


@router.get("/kernels")
def kernels(
    caller: Viewer,
    request: Request,
    services: TheServices,
    selection: Selected,
    since: Since = "7d",
    until: Until = None,
    limit: Limit = 50,
    offset: Offset = 0,
    format: Format = "html",
) -> Response:
    with services.store.read() as connection:
        period = read_period(connection, since, until)
        if format == "csv":
            return csv_download(
                "kernels",
                FleetKernel,
                rank_kernels(connection, caller, selection, period, MOST_CSV_ROWS).rows,
                "name",
            )
        found = rank_kernels(connection, caller, selection, period, limit, offset)
        names = list_names(connection)
    values = {"since": since, "kernels": found, "names": names, "limit": limit, "offset": offset}
    origins = found.origins or names.origins
    return render(request, "kernels", caller, origins=origins, kernel_id=kernel_id, **values)
