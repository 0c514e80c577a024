"""How daemons learn of traces and hand them in."""

import asyncio
from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response

from ...core.wire.access import Caller
from ...core.wire.tracing import POLL_S, Claim, Order, Outcome, Targets
from ..auth import HostDaemon, check_host
from ..http import documents, json_body, new_router, respond
from ..store.traces.captures import Key, claim_orders, store_outcome
from ..store.traces.targets import store_targets
from ..tracing.desk import own_capture
from .traces import FILE_BODY, Id, Number, TheDesk, declared_size

MAX_TARGETS_BYTES = 4 << 20

router = new_router("daemons")


@router.post("/daemon/targets", **documents(bool, Targets))
async def targets(
    caller: HostDaemon, desk: TheDesk, told: Annotated[Targets, json_body(Targets, MAX_TARGETS_BYTES)]
) -> Response:
    """Replace the list of a host's processes that can be traced."""
    check_host(caller, told.host)
    if told.leaving:
        desk.dispatcher.forget(told.host)
    await desk.database.write(store_targets, told)
    return respond(True)


@router.get("/daemon/orders", **documents(bool))
async def orders(
    caller: HostDaemon,
    request: Request,
    host: Annotated[str, Query(description="The host", max_length=256, pattern=r"^[^\x00-\x1f]*$")],
    wait_s: Annotated[float, Query(description="How long to wait for one", ge=0, le=POLL_S)] = 0,
) -> Response:
    """A long poll that answers `true` as soon as the host has orders to claim."""
    check_host(caller, host)
    hung_up = asyncio.create_task(_hang_up(request))
    try:
        return respond(await request.app.state.tracing.dispatcher.wait(host, wait_s, hung_up))
    finally:
        hung_up.cancel()


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


@router.post("/daemon/claims", **documents(list[Order], Claim))
async def claims(caller: HostDaemon, desk: TheDesk, claim: Annotated[Claim, json_body(Claim)]) -> Response:
    """Take the host's orders, each of which is given out once, and keep those under way from timing out."""
    check_host(caller, claim.host)
    taken = await desk.database.write(claim_orders, claim)
    desk.analyser.expect(len(taken))
    return respond(taken)


@router.post("/daemon/captures/{id}/{number}/outcome", **documents(bool, Outcome))
async def outcome(
    caller: HostDaemon, desk: TheDesk, id: Id, number: Number, told: Annotated[Outcome, json_body(Outcome)]
) -> Response:
    """Say why a capture failed, or what there is to know about the file that follows."""
    await desk.database.write(_store_own_outcome, caller, Key(id, number), told)
    return respond(True)


def _store_own_outcome(connection: sa.Connection, caller: Caller, key: Key, told: Outcome) -> None:
    own_capture(connection, caller, key)
    store_outcome(connection, key, told)


@router.put("/daemon/captures/{id}/{number}/file", **documents(bool) | FILE_BODY)
async def capture_file(
    caller: HostDaemon, desk: TheDesk, request: Request, id: Id, number: Number
) -> Response:
    """Hand in a capture's file."""
    await desk.take_capture(caller, Key(id, number), request.stream(), declared_size(request))
    return respond(True)
