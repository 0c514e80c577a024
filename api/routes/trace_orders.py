"""Lets daemons learn of traces and hand them in."""

import asyncio
from typing import Annotated

from fastapi import Query, Request, Response

from ...core.wire.tracing import POLL_S, Claim, Order, Outcome, Targets
from ..access import check_host
from ..auth import HostDaemon
from ..http import documents, json_body, new_router, respond
from ..services import TheServices
from ..store.traces.captures import CaptureKey, claim_orders
from ..store.traces.targets import store_targets
from .traces import FILE_BODY, Id, Number, declared_size

MAX_TARGETS_BYTES = 4 << 20

router = new_router("daemons")


@router.post("/daemon/targets", **documents(bool, Targets))
async def targets(
    caller: HostDaemon, services: TheServices, sent: Annotated[Targets, json_body(Targets, MAX_TARGETS_BYTES)]
) -> Response:
    """Replace the list of a host's processes that can be traced."""
    check_host(caller, sent.host)
    if sent.leaving:
        services.tracing.dispatcher.forget(sent.host)
    await services.database.write(store_targets, sent)
    return respond(True)


@router.get("/daemon/orders", **documents(bool))
async def orders(
    caller: HostDaemon,
    services: TheServices,
    request: Request,
    host: Annotated[str, Query(description="The host", max_length=256, pattern=r"^[^\x00-\x1f]*$")],
    wait_s: Annotated[float, Query(description="Seconds to wait for an order", ge=0, le=POLL_S)] = 0,
) -> Response:
    """A long poll that answers `true` as soon as the host has orders to claim."""
    check_host(caller, host)
    hung_up = asyncio.create_task(_hang_up(request))
    try:
        return respond(await services.tracing.dispatcher.wait(host, wait_s, hung_up))
    finally:
        hung_up.cancel()


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


@router.post("/daemon/claims", **documents(list[Order], Claim))
async def claims(
    caller: HostDaemon, services: TheServices, claim: Annotated[Claim, json_body(Claim)]
) -> Response:
    """Take the host's orders, each of which is given out once, and keep those under way from timing out."""
    check_host(caller, claim.host)
    taken = await services.database.write(claim_orders, claim)
    services.tracing.analyser.expect(len(taken))
    return respond(taken)


@router.post("/daemon/captures/{id}/{number}/outcome", **documents(bool, Outcome))
async def outcome(
    caller: HostDaemon,
    services: TheServices,
    id: Id,
    number: Number,
    sent: Annotated[Outcome, json_body(Outcome)],
) -> Response:
    """Say why a capture failed, or what there is to know about the file that follows."""
    await services.tracing.take_outcome(caller, CaptureKey(id, number), sent)
    return respond(True)


@router.put("/daemon/captures/{id}/{number}/file", **documents(bool) | FILE_BODY)
async def capture_file(
    caller: HostDaemon, services: TheServices, request: Request, id: Id, number: Number
) -> Response:
    """Hand in a capture's file."""
    await services.tracing.take_capture(
        caller, CaptureKey(id, number), request.stream(), declared_size(request)
    )
    return respond(True)
