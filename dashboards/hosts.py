"""Draws the Hosts page."""

from typing import Annotated

from fastapi import Request, Response

from ..api.auth import Viewer
from ..api.http import Limit, Offset, name_query
from ..api.reports.hosts import list_hosts
from ..api.services import TheServices
from ..core.answers.usage import Host, HostState
from ..core.gpu_names import count_cards
from .frame import MOST_CSV_ROWS, Format, csv_download, page_router, render

router = page_router()


@router.get("/hosts")
def hosts(
    caller: Viewer,
    request: Request,
    services: TheServices,
    host: Annotated[str | None, name_query("Only this host")] = None,
    cluster: Annotated[str | None, name_query("Only this cluster")] = None,
    state: HostState | None = None,
    xid: Annotated[str | None, name_query("Only hosts with this Xid, or with `any`")] = None,
    limit: Limit = 50,
    offset: Offset = 0,
    format: Format = "html",
) -> Response:
    if format == "csv":
        limit, offset = MOST_CSV_ROWS, 0
    with services.store.read() as connection:
        found = list_hosts(
            connection, host=host, cluster=cluster, state=state, xid=xid, limit=limit, offset=offset
        )
    if format == "csv":
        return csv_download("hosts", Host, found.rows, "host")
    origins = {row.origin for row in found.rows}
    return render(
        request,
        "hosts",
        caller,
        origins=origins,
        hosts=found,
        count_cards=count_cards,
        limit=limit,
        offset=offset,
    )
