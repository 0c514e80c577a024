"""Takes in the batches that daemons and `replay` send."""

import asyncio
import time
from typing import Annotated

from fastapi import Query, Request, Response

from ...core import display
from ...core.errors import BadInput
from ...core.times import LAST_MOMENT, to_datetime
from ...core.wire.batch import MAX_UPLOAD_BYTES, Receipt, Span, Upload, decode_upload
from ...core.wire.claims import Claim
from ..access import check_host, check_role
from ..auth import HostDaemon
from ..http import documents, name_query, new_router, read_bytes, respond
from ..services import TheServices
from ..store.horizon import expect_history
from ..store.rollups.periods import MOST_AHEAD_S
from ..store.usage.claims import stored_claims, stored_spans

router = new_router("ingest")


@router.post("/ingest", **documents(Receipt, Upload))
async def ingest(caller: HostDaemon, services: TheServices, request: Request) -> Response:
    """Store batches of per-minute sums, all or none. A batch that was stored before changes nothing."""
    upload = decode_upload(await read_bytes(request, MAX_UPLOAD_BYTES))
    for batch in upload.batches:
        check_host(caller, batch.host)
    _refuse_future_load(upload)
    if upload.history:
        await asyncio.to_thread(expect_history, services.store, services.settings, *upload.history)
    return respond(await services.writer.write(upload))


def _refuse_future_load(upload: Upload) -> None:
    """A daemon's batch cannot be corrected, so it is kept whatever its date. A file can."""
    loaded = (row.minute for batch in upload.batches if not batch.mark for row in batch.rows)
    newest, now = max([*loaded, *(upload.history or ())], default=0), time.time()
    if newest > now + MOST_AHEAD_S:
        raise BadInput(
            f"the data runs until {display.moment(to_datetime(newest))} UTC, "
            f"which is {display.duration(newest - now)} in the future by the server's clock",
            "correct its dates or its time zone, or that clock",
        )


@router.get("/claims", **documents(list[Claim]))
def claims(
    caller: HostDaemon,
    services: TheServices,
    host: Annotated[
        str | None, name_query("The host. An admin may leave it out, for the whole fleet")
    ] = None,
    gpu: Annotated[str, name_query("One of its GPUs, which other hosts may have reported")] = "",
    since: Annotated[
        int, Query(ge=0, le=LAST_MOMENT, description="Leave out what ends before this Unix time")
    ] = 0,
) -> Response:
    """The time already stored that may be a GPU's, under any name. `replay` and `import` skip it."""
    if host is None:
        check_role(caller)
    else:
        check_host(caller, host)
    with services.store.read() as connection:
        return respond(stored_claims(connection, host, gpu, since * 1000))


@router.get("/spans", **documents(list[Span]))
def spans(
    caller: HostDaemon, services: TheServices, host: Annotated[str, name_query("The host")]
) -> Response:
    """The stretches of time stored under a host's name."""
    check_host(caller, host)
    with services.store.read() as connection:
        return respond(stored_spans(connection, host))
