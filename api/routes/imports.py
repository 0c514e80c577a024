"""Names imported time that is stored already."""

import time
from typing import Annotated

from fastapi import Query, Response
from msgspec.structs import replace

from ...core.errors import BadInput
from ...core.times import HOUR
from ...core.wire.batch import clean_owner
from ...core.wire.naming import Named, Namings, UnnamedJob
from ..auth import Admin
from ..http import documents, json_body, new_router, respond
from ..services import TheServices
from ..store.retention import declared_rollups
from ..store.rollups.backfill import hold_coverage
from ..store.rollups.periods import read_horizon
from ..store.usage import naming
from ..store.usage.partitions import add_partitions

MAX_NAMINGS_BYTES = 4 << 20

router = new_router("imports")


@router.get("/imports/unnamed", **documents(list[UnnamedJob]))
def unnamed_jobs(
    _: Admin,
    services: TheServices,
    after: Annotated[int, Query(ge=-1, lt=2**63, description="The last `labels` of the page before")] = -1,
) -> Response:
    """The next imported Slurm jobs of which only the number is known. An empty page is the last."""
    with services.store.read() as connection:
        return respond(naming.unnamed_jobs(connection, after))


@router.post("/imports/names", **documents(Named, Namings))
def name_time(
    _: Admin, services: TheServices, wanted: Annotated[Namings, json_body(Namings, MAX_NAMINGS_BYTES)]
) -> Response:
    """File imported time that has no names, or no owner, under the jobs that held it. No other time is moved."""
    jobs = [replace(job, owner=clean_owner(job.owner)) for job in wanted.jobs]
    hosts = [replace(host, owner=clean_owner(host.owner)) for host in wanted.hosts]
    if not all(each.owner.job and each.owner.workflow for each in (*jobs, *hosts)):
        raise BadInput("an owner lacks its job or its workflow", "give both")
    if hosts:
        with services.store.read() as connection:
            end = min(max(host.end for host in hosts), int(time.time()))
            oldest = max(read_horizon(connection).minutes, end - int(services.settings.keep_minutes) - HOUR)
        # The parts of a longer row may be rows of one minute.
        add_partitions(
            services.store, [*range(max(oldest, min(host.start for host in hosts) - HOUR), end, HOUR), end]
        )
    with services.store.write() as connection:
        naming.hold_off_ingest(connection)
        coverage = hold_coverage(connection, declared_rollups())
        return respond(
            Named(naming.name_jobs(connection, jobs) + naming.name_hosts(connection, hosts, coverage))
        )
