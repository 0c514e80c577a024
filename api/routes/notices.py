"""Sends and lists notices, and keeps the exemptions that owners set."""

from typing import Annotated

from fastapi import Path, Query, Response

from ...core.answers.notices import (
    ExemptionRequest,
    Notices,
    NoticeState,
    NotifyRequest,
    OwnerExemption,
    OwnerExemptions,
    Round,
)
from ..auth import Admin, User
from ..http import Limit, Offset, documents, json_body, name_query, new_router, respond
from ..notices.exempting import list_exemptions, set_exemption, withdraw_exemption
from ..notices.listing import list_notices
from ..notices.rounds import check_settings, preview, send_due
from ..services import TheServices

router = new_router("notices")


@router.post("/notices", **documents(Round, NotifyRequest))
def notify(
    _: Admin, services: TheServices, wanted: Annotated[NotifyRequest, json_body(NotifyRequest)]
) -> Response:
    """Send what is due now, or with `dry_run` only say what that is. Call again while `more` is true."""
    check_settings(services.settings)
    if wanted.dry_run:
        return respond(preview(services.store, services.settings))
    return respond(send_due(services.store, services.settings, services.stopping, asked=True))


@router.get("/notices", **documents(Notices))
def notices(
    caller: User,
    services: TheServices,
    user: Annotated[str | None, name_query("Only this user's")] = None,
    state: Annotated[NoticeState | None, Query(description="Only those in this state")] = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Response:
    """Notices, newest first. A user sees only their own."""
    with services.store.read() as connection:
        return respond(list_notices(connection, caller, limit, offset, user=user, state=state))


@router.get("/exemptions", **documents(OwnerExemptions))
def exemptions(caller: User, services: TheServices) -> Response:
    """The exemptions that owners have set and that have not ended. A user sees only their own."""
    with services.store.read() as connection:
        return respond(list_exemptions(connection, caller))


@router.post("/exemptions", **documents(OwnerExemption, ExemptionRequest, 201))
def exempt(
    caller: User, services: TheServices, wanted: Annotated[ExemptionRequest, json_body(ExemptionRequest)]
) -> Response:
    """Exempt one's own job or workflow from notices and from being called waste."""
    with services.store.write() as connection:
        return respond(set_exemption(connection, services.settings, caller, wanted), 201)


@router.delete("/exemptions/{id}", **documents(OwnerExemption))
def withdraw(
    caller: User, services: TheServices, id: Annotated[str, Path(description="The exemption's id")]
) -> Response:
    """Remove an exemption, so that its hours count again."""
    with services.store.write() as connection:
        return respond(withdraw_exemption(connection, caller, id))
