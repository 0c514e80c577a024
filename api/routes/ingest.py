"""What daemons and `replay` send."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Request, Response

from ...core.wire.batch import MAX_UPLOAD_BYTES, Receipt, Span, Upload, decode_upload
from ..auth import HostDaemon, check_host
from ..http import TheStore, documents, name_query, new_router, read_bytes, respond
from ..store.usage.ledger import stored_spans
from ..writer import Writer

router = new_router("ingest")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.writer = Writer(app.state.store)
    yield


@router.post("/ingest", **documents(Receipt, Upload))
async def ingest(caller: HostDaemon, request: Request) -> Response:
    """Store batches of per-minute sums, all or none. A batch that was stored before changes nothing."""
    upload = decode_upload(await read_bytes(request, MAX_UPLOAD_BYTES))
    for batch in upload.batches:
        check_host(caller, batch.host)
    return respond(await request.app.state.writer.write(upload))


@router.get("/spans", **documents(list[Span]))
def spans(caller: HostDaemon, store: TheStore, host: Annotated[str, name_query("The host")]) -> Response:
    """The stretches of time already stored for a host's GPUs, which `replay` skips."""
    check_host(caller, host)
    with store.read() as connection:
        return respond(stored_spans(connection, host))
