"""Lists jobs and hosts."""

from typing import Annotated

from fastapi import Query, Response

from ...core.answers.usage import Hosts, HostState, Jobs
from ..auth import Viewer
from ..http import Limit, Offset, Selected, Since, Until, documents, name_query, new_router, respond
from ..reports.hosts import list_hosts
from ..reports.jobs import list_jobs
from ..reports.periods import read_period
from ..services import TheServices

router = new_router("fleet")


@router.get("/jobs", **documents(Jobs))
def jobs(
    _: Viewer,
    services: TheServices,
    selection: Selected,
    since: Since = "7d",
    until: Until = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Response:
    """Jobs that held GPUs in the period, largest first."""
    with services.store.read() as connection:
        return respond(list_jobs(connection, selection, read_period(connection, since, until), limit, offset))


@router.get("/hosts", **documents(Hosts))
def hosts(
    _: Viewer,
    services: TheServices,
    host: Annotated[str | None, name_query("Only this host")] = None,
    cluster: Annotated[str | None, name_query("Only this cluster")] = None,
    state: Annotated[HostState | None, Query(description="Only hosts in this state")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    """Hosts with their GPUs, collector health and Xids of the last week. Those that need attention come first."""
    with services.store.read() as connection:
        return respond(
            list_hosts(connection, host=host, cluster=cluster, state=state, limit=limit, offset=offset)
        )
