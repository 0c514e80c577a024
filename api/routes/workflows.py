"""Serves the ranking, and one workflow in detail."""

from typing import Annotated, Literal

from fastapi import Depends, Path, Query, Response
from msgspec.structs import replace

from ...core.answers.usage import Comparison, Grouping, Ranking, SortKey, WorkflowDetail
from ...core.errors import BadInput
from ...core.figures.verdicts import LOW_WARP_FILL, Verdict
from ..auth import Viewer
from ..http import NAME_RULES, Limit, Offset, Selected, Since, Until, documents, new_router, respond
from ..reports.periods import read_period
from ..reports.ranking import RankingOptions, rank
from ..reports.workflows import compare, describe_workflow
from ..services import TheServices
from ..store.usage.sums import Selection

router = new_router("workflows")
Name = Annotated[str, Path(description="The workflow's name, percent-encoded", **NAME_RULES)]


def narrowed_by_path(selection: Selection, field: Literal["workflow", "job"], name: str) -> Selection:
    """Narrow a selection to the name in a route's path, and refuse a filter that names another."""
    if (given := getattr(selection, field)) not in (None, name):
        raise BadInput(
            f"the path names the {field} {name!r}, but the filter {given!r}", f"leave out `{field}`"
        )
    return replace(selection, **{field: name})


async def _options(
    by: Annotated[Grouping, Query(description="What each row sums up")] = "workflow",
    below: Annotated[
        float, Query(description="Keep rows with a warp fill under this", gt=0, le=1)
    ] = LOW_WARP_FILL,
    all: Annotated[bool, Query(description="Drop the threshold")] = False,
    verdict: Annotated[list[Verdict] | None, Query(description="Keep only these verdicts")] = None,
    sort: Annotated[SortKey, Query(description="Largest first; `name` runs from A")] = "gpu_hours",
    reverse: Annotated[bool, Query(description="Turn the order round")] = False,
    limit: Limit = 50,
    offset: Offset = 0,
) -> RankingOptions:
    threshold, verdicts = None if all else below, tuple(verdict or ())
    return RankingOptions(
        by=by, below=threshold, verdicts=verdicts, sort=sort, reverse=reverse, limit=limit, offset=offset
    )


Ranked = Annotated[RankingOptions, Depends(_options)]


@router.get("/workflows", **documents(Ranking))
def ranking(
    _: Viewer,
    services: TheServices,
    selection: Selected,
    options: Ranked,
    since: Since = "7d",
    until: Until = None,
) -> Response:
    """Low-occupancy workflows by the GPU hours they hold."""
    with services.store.read() as connection:
        return respond(rank(connection, selection, read_period(connection, since, until), options))


@router.get("/workflows/{name:path}", **documents(WorkflowDetail))
def workflow(
    _: Viewer,
    services: TheServices,
    name: Name,
    selection: Selected,
    since: Since = "7d",
    until: Until = None,
) -> Response:
    """One workflow's figures and time series. Filters narrow it, to one job for example."""
    selection = narrowed_by_path(selection, "workflow", name)
    with services.store.read() as connection:
        period = read_period(connection, since, until)
        return respond(describe_workflow(connection, selection, period))


@router.get("/comparisons/{name:path}", **documents(Comparison))
def comparison(
    _: Viewer,
    services: TheServices,
    name: Name,
    selection: Selected,
    at: Annotated[str, Query(description="When the change was made, written as `since` is", max_length=64)],
    after: Annotated[
        str | None, Query(description="Start of the second period; by default `at`", max_length=64)
    ] = None,
    since: Since = "all",
    until: Until = None,
) -> Response:
    """A workflow before and after a change. The periods are `since` to `at`, and `after` to `until`."""
    selection = narrowed_by_path(selection, "workflow", name)
    with services.store.read() as connection:
        periods = read_period(connection, since, at), read_period(connection, after or at, until)
        return respond(compare(connection, selection, *periods))
