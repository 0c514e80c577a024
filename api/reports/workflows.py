"""One workflow or job in detail: its figures, its time series and a comparison of two periods."""

import difflib

import msgspec
import sqlalchemy as sa

from ...core.answers.usage import Comparison, Dated, Figures, InputOutput, Point, WorkflowDetail, figures
from ...core.errors import NotFound
from ...core.figures.metrics import NAMES, RANKED, Totals
from ...core.figures.starvation import Starvation, likely_cause, page_cache_share
from ...core.figures.verdicts import judge
from ...core.records import JobLoad
from ...core.times import DAY, HOUR, MINUTE, WEEK, to_datetime
from ..store.caches.sums import miss_cost
from ..store.rollups.periods import Period, read_horizon
from ..store.traces.targets import live_workflows
from ..store.usage.sums import Selection, select_jobs, totals_by
from ..store.usage.tables import jobs, labelsets

_LONGEST_PERIODS = ((MINUTE, 6 * HOUR), (HOUR, 32 * DAY), (DAY, 1000 * DAY))
_FACTS = ("user", "team", "package", "model", "source", "origin", "shared")


def describe_workflow(connection: sa.Connection, selection: Selection, period: Period) -> WorkflowDetail:
    ran = running_part(connection, selection, period)
    step, active = _step_for(connection, ran, period)
    points = totals_by(connection, selection, active, ["t"], width=len(NAMES), step=step)
    whole = Totals(len(NAMES))
    for totals in points.values():
        whole.merge(totals)
    facts = list(totals_by(connection, selection, active, _FACTS))
    users, teams, packages, models, sources, origins, shared = (
        sorted({row[index] for row in facts if row[index]}) for index in range(len(_FACTS))
    )
    means = _means(whole)
    load = msgspec.convert(means, JobLoad)
    return WorkflowDetail(
        **figures(whole),
        **period.dates(),
        name=selection.workflow or "",
        users=users,
        teams=teams,
        packages=packages,
        models=models,
        shared=bool(shared),
        sources=sources,
        origins=origins,
        means=means,
        io=_input_output(whole, load),
        likely_cause=_starvation(connection, selection, active, load) if judge(whole) == "underfed" else None,
        step_s=step,
        series=[
            Point(
                **figures(totals),
                time=to_datetime(t),
                gpus=totals.gpu_us / 1e6 / max(MINUTE, min(t + step, ran.end) - max(t, ran.start)),
                means=_means(totals),
            )
            for (t,), totals in sorted(points.items())
        ],
    )


def _means(totals: Totals) -> dict[str, float | None]:
    return {name: totals.mean(index) for index, name in enumerate(NAMES) if index >= RANKED}


def _starvation(
    connection: sa.Connection, selection: Selection, period: Period, load: JobLoad
) -> Starvation | None:
    miss_rate, miss_time = miss_cost(connection, selection, period) or (None, None)
    return likely_cause(load, cache_miss_rate=miss_rate, cache_miss_time=miss_time)


def _input_output(totals: Totals, load: JobLoad) -> InputOutput | None:
    if load == JobLoad():
        return None
    mib = (
        totals.integral(NAMES.index(f"{way}_mib_s")) for way in ("read", "write", "disk_read", "disk_write")
    )
    read, written, disk_read, disk_written = (
        None if amount is None else round(amount * 2**20) for amount in mib
    )
    return InputOutput(read, written, disk_read, disk_written, page_cache_share(load), bool(load.network_fs))


def running_part(connection: sa.Connection, selection: Selection, period: Period) -> Period:
    lifetime = select_jobs(sa.func.min(jobs.c.first_seen), sa.func.max(jobs.c.last_seen)).where(
        *selection.on_jobs()
    )
    first, last = connection.execute(lifetime).one()
    if first is None:
        raise unknown(connection, selection)
    return Period(max(period.start, first), min(period.end, last))


def series_step(connection: sa.Connection, selection: Selection, period: Period) -> tuple[int, Period]:
    """The finest step that suits the part of the period in which the selection ran, and that part."""
    return _step_for(connection, running_part(connection, selection, period), period)


def _step_for(connection: sa.Connection, ran: Period, period: Period) -> tuple[int, Period]:
    start, end = ran
    finest = read_horizon(connection).finest_at(start)
    step = next(
        (step for step, longest in _LONGEST_PERIODS if step >= finest and end - start <= longest), WEEK
    )
    return step, Period(max(period.start, start - start % step), min(period.end, end + -end % step))


def unknown(connection: sa.Connection, selection: Selection) -> NotFound:
    """The error for a selection that matches nothing stored."""
    names = list(connection.scalars(sa.select(labelsets.c.workflow).distinct().limit(20_000)))
    names += live_workflows(connection)
    if selection.workflow is None or selection.workflow in names:
        given = ", ".join(f"{k} {v!r}" for k, v in msgspec.structs.asdict(selection).items() if v is not None)
        return NotFound(f"no job matches {given}: `warpwatch jobs --since all` lists them")
    wanted = selection.workflow
    close = [name for name in names if name.endswith(f"/{wanted}")] or difflib.get_close_matches(
        wanted, names
    )
    remedy = f"did you mean {close[0]!r}?" if close else "`warpwatch top --all --since all` lists them"
    return NotFound(f"there is no workflow {wanted!r}: {remedy}")


def compare(connection: sa.Connection, selection: Selection, before: Period, after: Period) -> Comparison:
    running_part(connection, selection, before)  # refuses a name that is not known
    sides, origins = [], set()
    for period in (before, after):
        whole = Totals()
        for (origin,), totals in totals_by(connection, selection, period, ["origin"]).items():
            whole.merge(totals)
            origins.add(origin)
        sides.append(figures(whole))
    old, new = sides
    return Comparison(
        name=selection.workflow or "",
        before_period=Dated(**before.dates()),
        after_period=Dated(**after.dates()),
        before=Figures(**old),
        after=Figures(**new),
        change={
            key: None if None in (old[key], new[key]) else new[key] - old[key]
            for key in old
            if key != "verdict"
        },
        origins=sorted(origins),
    )
