"""Serves one job over its whole life."""

from typing import Annotated

from fastapi import Path, Response

from ...core.answers.job import JobDetail
from ..auth import Viewer
from ..http import NAME_RULES, Selected, documents, new_router, respond
from ..reports.recovery.job import describe_job
from ..services import TheServices
from .workflows import narrowed_by_path

router = new_router("fleet")
JobId = Annotated[
    str, Path(description="The job's id or alias, or an array's id", min_length=1, **NAME_RULES)
]


@router.get("/jobs/{id:path}", **documents(JobDetail))
def job(caller: Viewer, services: TheServices, id: JobId, selection: Selected) -> Response:
    """How one job did, GPU by GPU. `cluster` and `user` choose among jobs that share an id."""
    selection = narrowed_by_path(selection, "job", id)
    with services.store.read() as connection:
        return respond(describe_job(connection, caller, selection))
