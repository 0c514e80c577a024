"""Serves any part of a capture's timeline, at the detail that a screen can show."""

from typing import Annotated

from fastapi import Query, Response

from ...core.errors import NotFound
from ..auth import User
from ..http import documents, new_router, respond
from ..reports.traces import read_trace
from ..services import TheServices
from ..store.traces.captures import CaptureKey
from ..tracing.files import index_path
from .traces import Id, Number

router = new_router("traces")
Microseconds = Annotated[
    float | None, Query(description="From the start of the recording", ge=-1e15, le=1e15)
]


@router.get("/traces/{id}/captures/{number}/timeline", **documents("warpwatch.analysis.trace.timeline:View"))
def timeline(
    caller: User,
    services: TheServices,
    id: Id,
    number: Number,
    start_us: Microseconds = None,
    end_us: Microseconds = None,
    width: Annotated[int, Query(description="In pixels", ge=1, le=100_000)] = 1200,
) -> Response:
    """A capture's lanes and counters, as columns. Events too small to draw apart are merged, with their count."""
    from ...analysis.trace.timeline import query  # late, since it imports numpy

    with services.store.read() as connection:
        read_trace(connection, caller, id, reports=False)
    try:
        return respond(query(index_path(services.settings, CaptureKey(id, number)), start_us, end_us, width))
    except FileNotFoundError:
        remedy = "wait for it to end, and give all servers the same WARPWATCH_TRACE_DIR"
        raise NotFound(f"this server has no timeline of capture {number} of trace {id}", remedy) from None
