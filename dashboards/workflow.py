"""Draws the Workflow and Job pages, which differ only in what they select."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from msgspec import Struct

from ..api.access import may_read_traces_of
from ..api.auth import Viewer
from ..api.http import Offset, Selected, Since, Until
from ..api.reports.caches import describe_caches
from ..api.reports.heatmap import Level, Shown, heatmap
from ..api.reports.jobs import list_jobs
from ..api.reports.periods import read_period
from ..api.reports.traces import list_traces
from ..api.reports.workflows import compare, describe_workflow
from ..api.services import TheServices
from ..api.store.db.database import Connection
from ..api.store.rollups.periods import Period
from ..api.store.traces.targets import live_jobs
from ..api.store.usage.sums import Selection
from ..core.answers.usage import Comparison, Job, Jobs
from ..core.errors import BadInput, NotFound
from ..core.wire.access import Caller
from ..core.wire.tracing import Traces
from . import usage_charts
from .frame import MOST_CSV_ROWS, Format, csv_download, page_router, render

router = page_router()
JOBS_SHOWN = 15
TRACES_SHOWN = 10
CACHES_SHOWN = 100
TARGETS_OFFERED = 50


class _View(Struct):
    since: str
    until: str | None
    at: str | None
    after: str | None
    figure: Shown | None
    rows: Level
    offset: int


async def _view(
    request: Request,
    since: Since = "",
    until: Until = None,
    at: Annotated[str | None, Query(max_length=64)] = None,
    after: Annotated[str | None, Query(max_length=64)] = None,
    figure: Shown | None = None,
    rows: Level = "gpu",
    offset: Offset = 0,
) -> _View:
    return _View(
        since or ("all" if request.url.path == "/job" else "7d"), until, at, after, figure, rows, offset
    )


Viewed = Annotated[_View, Depends(_view)]


@router.get("/workflow")
def workflow(
    caller: Viewer,
    request: Request,
    services: TheServices,
    selection: Selected,
    view: Viewed,
    format: Format = "html",
) -> Response:
    if not selection.workflow:
        raise BadInput("the address names no workflow", "pick one from the ranking")
    with services.store.read() as connection:
        period = read_period(connection, view.since, view.until)
        if format == "csv":
            return csv_download(
                "jobs", Job, list_jobs(connection, selection, period, MOST_CSV_ROWS).rows, "job"
            )
        return render(request, "workflow", caller, **_gather(connection, caller, selection, period, view))


@router.get("/job")
def job(
    caller: Viewer, request: Request, services: TheServices, selection: Selected, view: Viewed
) -> Response:
    if not selection.job:
        raise BadInput("the address names no job", "pick one from a workflow's page")
    with services.store.read() as connection:
        period = read_period(connection, view.since, view.until)
        return render(request, "job", caller, **_gather(connection, caller, selection, period, view))


def _gather(
    connection: Connection, caller: Caller, selection: Selection, period: Period, view: _View
) -> dict[str, Any]:
    live = live_jobs(connection, selection)
    values = {
        "since": view.since,
        "view": view,
        "selection": selection,
        "jobs_shown": JOBS_SHOWN,
        "running": bool(live),
        "targets": [job for job in live if may_read_traces_of(caller, job.owner.user)][:TARGETS_OFFERED],
        "traces": _traces(connection, caller, selection, selection.job),
        "jobs": Jobs(**period.dates(), total=0, rows=[]),
        "detail": None,
    }
    try:
        values["jobs"] = jobs = list_jobs(connection, selection, period, JOBS_SHOWN, view.offset)
        if selection.job and jobs.rows and jobs.rows[0].job != selection.job:  # traces know no alias
            values["traces"] = _traces(connection, caller, selection, jobs.rows[0].job)
        return values | _usage(connection, selection, period, view)
    except NotFound:
        # A job can be traced before any of its GPU time is stored, and on a host without GPUs.
        if live or values["traces"].total:
            return values
        raise


def _traces(connection: Connection, caller: Caller, selection: Selection, job: str | None) -> Traces:
    return list_traces(
        connection,
        caller,
        Period(),
        limit=TRACES_SHOWN,
        workflow=selection.workflow,
        job=job,
        user=selection.user,
    )


def _usage(connection: Connection, selection: Selection, period: Period, view: _View) -> dict[str, Any]:
    detail = describe_workflow(connection, selection, period)
    figure = view.figure or ("gpu_util" if detail.sm_efficiency is None else "sm_efficiency")
    heat = heatmap(connection, selection, period, figure, view.rows)
    caches = describe_caches(connection, selection, period, limit=CACHES_SHOWN)
    comparison, comparison_problem = _compare(connection, selection, view)
    charts = usage_charts.over_time(detail, caches, usage_charts.TimeAxis(detail, comparison))
    return {
        "origins": {*detail.origins, *caches.origins},
        "detail": detail,
        "heat": heat,
        "lagging": [usage_charts.row_name(row) for row in heat.rows if row.lagging],
        "caches": caches,
        "comparison": comparison,
        "comparison_problem": comparison_problem,
        "charts": charts | {"heat": usage_charts.heat(heat), "curves": usage_charts.miss_curves(caches)},
    }


def _compare(
    connection: Connection, selection: Selection, view: _View
) -> tuple[Comparison | None, str | None]:
    if not view.at:
        return None, None
    try:
        before = read_period(connection, view.since, view.at)
        after = read_period(connection, view.after or view.at, view.until)
    except BadInput as error:
        return None, str(error)
    return compare(connection, selection, before, after), None
