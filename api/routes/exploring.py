"""Serves heat maps, and the names that filters can take."""

from typing import Annotated

from fastapi import Query, Response

from ...core.errors import BadInput
from ..auth import Viewer
from ..http import Selected, Since, Until, documents, new_router, respond
from ..reports.heatmap import Heatmap, Level, Shown, heatmap
from ..reports.names import Names, list_names
from ..reports.periods import read_period
from ..services import TheServices

router = new_router("fleet")


@router.get("/heatmap", **documents(Heatmap))
def heat_map(
    _: Viewer,
    services: TheServices,
    selection: Selected,
    figure: Annotated[Shown, Query(description="What each cell holds")] = "sm_efficiency",
    by: Annotated[Level, Query(description="What each row is")] = "gpu",
    since: Since = "7d",
    until: Until = None,
) -> Response:
    """A workflow's or job's GPUs over time. By `gpu` it covers at most the last day in which they ran."""
    if not (selection.workflow or selection.job):
        raise BadInput("a heat map is of one workflow or job", "give `workflow` or `job`")
    with services.store.read() as connection:
        return respond(heatmap(connection, selection, read_period(connection, since, until), figure, by))


@router.get("/names", **documents(Names))
def names(_: Viewer, services: TheServices) -> Response:
    """Teams, users, packages, GPU models and clusters to filter by."""
    with services.store.read() as connection:
        return respond(list_names(connection))
