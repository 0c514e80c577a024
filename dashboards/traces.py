"""Draws the list of traces, and the Trace page."""

from typing import Annotated

from fastapi import Query, Request, Response

from ..api.auth import User, Viewer
from ..api.http import Limit, Offset, name_query
from ..api.reports.traces import list_traces, read_trace
from ..api.routes.traces import Id
from ..api.services import TheServices
from ..api.store.rollups.periods import Period
from ..core.wire.tracing import TraceSummary
from . import io_charts, perfetto
from .frame import page_router, render
from .trace_view import TraceView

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
    return render(request, "traces", caller, origins=origins, traces=found, limit=limit, offset=offset)


@router.get("/traces/{id}")
def trace(
    caller: User,
    request: Request,
    services: TheServices,
    id: Id,
    gpu: Annotated[int | None, Query(ge=0)] = None,
) -> Response:
    with services.store.read() as connection:
        found = read_trace(connection, caller, id)
    view = TraceView(found, found.report, gpu) if found.report else None
    values = {
        "trace": found,
        "view": view,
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
