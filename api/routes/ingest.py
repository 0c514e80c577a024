"""Takes in the batches that daemons and `replay` send."""

import asyncio
from typing import Annotated

from fastapi import Request, Response

from ...core.wire.batch import MAX_UPLOAD_BYTES, Receipt, Span, Upload, decode_upload
from ..access import check_host
from ..auth import HostDaemon
from ..http import documents, name_query, new_router, read_bytes, respond
from ..services import TheServices
from ..store.retention import expect_history
from ..store.usage.ledger import stored_spans

router = new_router("ingest")


@router.post("/ingest", **documents(Receipt, Upload))
async def ingest(caller: HostDaemon, services: TheServices, request: Request) -> Response:
    """Store batches of per-minute sums, all or none. A batch that was stored before changes nothing."""
    upload = decode_upload(await read_bytes(request, MAX_UPLOAD_BYTES))
    for batch in upload.batches:
        check_host(caller, batch.host)
    if upload.history:
        await asyncio.to_thread(expect_history, services.store, services.settings, *upload.history)
    return respond(await services.writer.write(upload))


@router.get("/spans", **documents(list[Span]))
def spans(
    caller: HostDaemon, services: TheServices, host: Annotated[str, name_query("The host")]
) -> Response:
    """The stretches of time already stored for a host's GPUs, which `replay` skips."""
    check_host(caller, host)
    with services.store.read() as connection:
        return respond(stored_spans(connection, host))
