"""Draws the list of traces, and the Trace page."""

from typing import Annotated

from fastapi import Query, Request, Response

from ..api.auth import User, Viewer
from ..api.http import Limit, Offset, name_query
from ..api.reports.traces import list_traces, read_trace
from ..api.routes.traces import Id
from ..api.services import TheServices
from ..api.store.rollups.periods import Period
from ..api.tracing.files import most_bytes
from ..core.wire.tracing import TraceSummary
from . import io_charts, perfetto
from .frame import page_router, render
from .trace_view import Choice, TraceView, remedy_on_page

router = page_router()


@router.get("/traces")
def traces(
    caller: Viewer,
    request: Request,
    services: TheServices,
    workflow: Annotated[str | None, name_query("Only this workflow")] = None,
    job: Annotated[str | None, name_query("Only this job")] = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Response:
    with services.store.read() as connection:
        found = list_traces(
            connection, caller, Period(), workflow=workflow, job=job, limit=limit, offset=offset
        )
    origins = {origin_of(row) for row in found.rows}
    values = {"traces": found, "limit": limit, "offset": offset, "most_bytes": most_bytes(services.settings)}
    return render(request, "traces", caller, origins=origins, **values)


@router.get("/traces/{id}")
def trace(
    caller: User,
    request: Request,
    services: TheServices,
    id: Id,
    gpu: Annotated[int | None, Query(ge=0)] = None,
    capture: int | None = None,
    finding: int | None = None,
    kernel: int | None = None,
) -> Response:
    with services.store.read() as connection:
        found = read_trace(connection, caller, id)
    view = TraceView(found, found.report, Choice(gpu, capture, finding, kernel)) if found.report else None
    values = {
        "trace": found,
        "view": view,
        "remedy_on_page": remedy_on_page,
        "io_charts": io_charts,
        "has_perfetto": perfetto.folder() is not None,
    }
    return render(request, "trace", caller, origins=[origin_of(found)], **values)


@router.get("/traces/{id}/perfetto")
def in_perfetto(caller: User, request: Request, services: TheServices, id: Id, capture: int = 0) -> Response:
    with services.store.read() as connection:
        found = read_trace(connection, caller, id, reports=False)
    perfetto.require()
    return render(request, "perfetto", caller, origins=[origin_of(found)], trace=found, number=capture)


def origin_of(trace: TraceSummary) -> str:
    return "simulated" if trace.origin == "simulated" else "live"
