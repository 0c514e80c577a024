"""Draws the Workflow and Job pages, which share their charts."""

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
from ..api.reports.recovery.job import describe_job
from ..api.reports.traces import list_traces
from ..api.reports.workflows import compare, describe_workflow
from ..api.services import TheServices
from ..api.store.db.database import Connection
from ..api.store.rollups.periods import Period
from ..api.store.traces.targets import live_jobs
from ..api.store.usage.sums import Selection
from ..core.answers.job import JobDetail, JobGpuRow
from ..core.answers.usage import Comparison, Job, Jobs
from ..core.errors import BadInput, NotFound
from ..core.wire.access import Caller
from ..core.wire.tracing import Traces
from . import usage_charts
from .frame import MOST_CSV_ROWS, Format, csv_download, page_router, render

router = page_router()
JOBS_SHOWN = 15
GPUS_SHOWN = 256
TRACES_SHOWN = 10
CACHES_SHOWN = 100
TARGETS_OFFERED = 50


class _View(Struct):
    since: str
    compared_since: str  # by default all time, as in the API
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
    usual = "all" if request.url.path == "/job" else "7d"
    return _View(since or usual, since or "all", until, at, after, figure, rows, offset)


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
        values = _gather(connection, caller, selection, period, view, selection.job)
    return render(request, "workflow", caller, **values)


@router.get("/job")
def job(
    caller: Viewer, request: Request, services: TheServices, selection: Selected, view: Viewed
) -> Response:
    if not selection.job:
        raise BadInput("the address names no job", "pick one from a workflow's page")
    with services.store.read() as connection:
        period = read_period(connection, view.since, view.until)
        try:
            found = describe_job(connection, caller, selection)
        except NotFound:  # it may be running or traced all the same
            found = None
        except BadInput:  # several jobs have its id
            jobs = list_jobs(connection, selection, Period(), JOBS_SHOWN, view.offset)
            values = {"selection": selection, "jobs": jobs, "offset": view.offset, "limit": JOBS_SHOWN}
            origins = {origin for row in jobs.rows for origin in row.origins}
            return render(request, "job_choice", caller, origins=origins, **values)
        # A trace is filed under a task's alias, if it has one.
        traced_as = found.alias or found.job if found else selection.job
        values = _gather(connection, caller, selection, period, view, traced_as)
    if found:
        values |= {"origins": {*found.origins, *values.get("origins", ())}, "gpus": _gpus_shown(found)}
    return render(request, "job", caller, job=found, **values)


def _gpus_shown(job: JobDetail) -> list[JobGpuRow]:
    """Of too many GPUs, keep those with the most unused and hung time, in their order."""
    worst = sorted(enumerate(job.gpus), key=lambda each: -each[1].unused_gpu_hours - each[1].hung_gpu_hours)
    return [gpu for _, gpu in sorted(worst[:GPUS_SHOWN])]


def _gather(
    connection: Connection,
    caller: Caller,
    selection: Selection,
    period: Period,
    view: _View,
    traced_as: str | None,
) -> dict[str, Any]:
    live = live_jobs(connection, selection)
    values = {
        "since": view.since,
        "view": view,
        "selection": selection,
        "jobs_shown": JOBS_SHOWN,
        "running": bool(live),
        "targets": [job for job in live if may_read_traces_of(caller, job.owner.user)][:TARGETS_OFFERED],
        "traces": _traces(connection, caller, selection, traced_as),
        "traced_as": traced_as,
        "jobs": Jobs(**period.dates(), total=0, rows=[]),
        "detail": None,
    }
    try:
        values["jobs"] = list_jobs(connection, selection, period, JOBS_SHOWN, view.offset)
        return values | _usage(connection, selection, period, view)
    except NotFound:
        # A job can be traced before any of its GPU time is stored, and on a host without GPUs.
        if live or values["traces"].total:
            return values
        raise


def _traces(connection: Connection, caller: Caller, selection: Selection, job: str | None) -> Traces:
    found = list_traces(
        connection,
        caller,
        Period(),
        limit=TRACES_SHOWN,
        workflow=selection.workflow,
        job=job,
        user=selection.user,
    )
    rows = [row for row in found.rows if not job or selection.cluster in (None, row.cluster or "")]
    return Traces(found.total - len(found.rows) + len(rows), rows)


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
        before = read_period(connection, view.compared_since, view.at)
        after = read_period(connection, view.after or view.at, view.until)
        return compare(connection, selection, before, after), None
    except BadInput as error:
        return None, str(error)
