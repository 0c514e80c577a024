"""Lists jobs and hosts, and retires a host."""

from typing import Annotated

from fastapi import Path, Query, Response

from ...core.answers.usage import Hosts, HostState, Jobs
from ...core.errors import NotFound
from ..auth import Admin, Viewer
from ..http import Limit, Offset, Selected, Since, Until, documents, name_query, new_router, respond
from ..reports.hosts import list_hosts
from ..reports.jobs import list_jobs
from ..reports.periods import read_period
from ..services import TheServices
from ..store.usage.hosts import forget_host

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
    xid: Annotated[str | None, name_query("Only hosts with this Xid in the last week, or with `any`")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    """Hosts with their GPUs, collector health and Xids of the last week. Those that need attention come first."""
    with services.store.read() as connection:
        return respond(
            list_hosts(
                connection, host=host, cluster=cluster, state=state, xid=xid, limit=limit, offset=offset
            )
        )


@router.delete("/hosts/{host:path}", **documents(Hosts))
def forget(
    _: Admin, services: TheServices, host: Annotated[str, Path(description="The host's name")]
) -> Response:
    """Retire a host, and answer with what was known of it. Its GPU hours stay. It is back if it reports again."""
    with services.store.write() as connection:
        known = list_hosts(connection, host=host) if host.isprintable() else None
        if not known or not forget_host(connection, host):
            raise NotFound(f"there is no host {host!r}", "`warpwatch hosts` lists them")
    return respond(known)
