"""Lets people ask for traces, upload them and read them."""

from typing import Annotated, Any

from fastapi import Path, Query, Request, Response
from fastapi.responses import FileResponse

from ...core.errors import BadInput
from ...core.wire.tracing import Trace, TraceChange, TraceRequest, Traces
from ..auth import User
from ..http import (
    NAME_RULES,
    Limit,
    Offset,
    Since,
    Until,
    documents,
    json_body,
    name_query,
    new_router,
    respond,
)
from ..reports.periods import read_period
from ..reports.traces import list_traces
from ..services import TheServices
from ..store.traces.captures import CaptureKey
from ..tracing.files import download

router = new_router("traces")

_BYTES = {"schema": {"type": "string", "format": "binary"}}
FILE_BODY: dict[str, Any] = {
    "openapi_extra": {"requestBody": {"content": {"application/octet-stream": _BYTES}}}
}


Id = Annotated[str, Path(description="The trace's id", **NAME_RULES)]
Number = Annotated[int, Path(description="The capture's number in its trace", ge=0, lt=2**31)]


def declared_size(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


@router.post("/traces", **documents(Trace, TraceRequest, 202))
async def request_trace(
    caller: User, services: TheServices, wanted: Annotated[TraceRequest, json_body(TraceRequest)]
) -> Response:
    """Trace a running job. Read the trace until its state is `done` or `failed`."""
    return respond(await services.tracing.request(caller, wanted), 202)


@router.post("/traces/upload", **documents(Trace, status=202) | FILE_BODY)
async def upload_trace(
    caller: User,
    services: TheServices,
    request: Request,
    workflow: Annotated[str, name_query("The workflow whose kernels it shows")] = "",
    name: Annotated[str, name_query("The file's name, for lists and the report")] = "",
) -> Response:
    """Store and analyse a PyTorch, JAX or Nsight SQLite trace. The body is the file, plain or gzipped."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise BadInput("the body must be the file itself, not a form", "use `curl --data-binary @FILE`")
    return respond(
        await services.tracing.take_upload(caller, workflow, name, request.stream(), declared_size(request)),
        202,
    )


@router.get("/traces", **documents(Traces))
def traces(
    caller: User,
    services: TheServices,
    workflow: Annotated[str | None, name_query("Only this workflow")] = None,
    job: Annotated[str | None, name_query("Only this job, by id or array alias")] = None,
    user: Annotated[str | None, name_query("Only this user's jobs")] = None,
    since: Since = "all",
    until: Until = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Response:
    """Traces that are kept, newest first, with who asked for each."""
    with services.store.read() as connection:
        period, filters = (
            read_period(connection, since, until),
            {"workflow": workflow, "job": job, "user": user},
        )
        return respond(list_traces(connection, caller, period, limit=limit, offset=offset, **filters))


@router.get("/traces/{id}", **documents(Trace))
async def trace(
    caller: User,
    services: TheServices,
    id: Id,
    wait_s: Annotated[float, Query(description="Seconds to wait for the trace to end", ge=0, le=50)] = 0,
) -> Response:
    """A trace's state and, once it is done, its reports."""
    return respond(await services.tracing.wait_for(caller, id, wait_s))


@router.patch("/traces/{id}", **documents(Trace, TraceChange))
async def correct_trace(
    caller: User, services: TheServices, id: Id, change: Annotated[TraceChange, json_body(TraceChange)]
) -> Response:
    """Correct the workflow of an uploaded trace."""
    return respond(await services.tracing.correct(caller, id, change))


@router.delete("/traces/{id}", **documents(Trace))
async def delete_trace(caller: User, services: TheServices, id: Id) -> Response:
    """Remove a trace and its files."""
    return respond(await services.tracing.delete(caller, id))


_A_FILE = documents(Trace)["responses"] | {
    200: {"content": {"application/gzip": _BYTES, "application/json": {}}}
}


@router.get("/traces/{id}/captures/{number}/file", response_class=FileResponse, responses=_A_FILE)
def trace_file(caller: User, services: TheServices, id: Id, number: Number) -> Response:
    """One capture's file. Perfetto opens it as it is."""
    found = download(services.store, services.settings, caller, CaptureKey(id, number))
    return FileResponse(found.path, filename=found.name, media_type=found.media_type)
