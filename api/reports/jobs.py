"""Jobs in a period, largest first."""

import time
from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from ...core.answers.usage import Job, Jobs, figures
from ...core.figures.metrics import Totals
from ...core.records import Owner
from ...core.times import MINUTE, to_datetime
from ..store.rollups.periods import FOREVER, Period
from ..store.traces.targets import LiveJob, live_jobs
from ..store.usage.labels import job_id
from ..store.usage.sums import Selection, grouped_sums, select_jobs, usage_rows
from ..store.usage.tables import jobs
from .ranking import only
from .workflows import unknown

RUNNING_WITHIN_S = 2 * MINUTE
_FACTS = ("workflow", "cluster", "user", "team", "package", "host", "origin", "shared", "labels")


def list_jobs(
    connection: sa.Connection, selection: Selection, period: Period, limit: int = 50, offset: int = 0
) -> Jobs:
    rows = usage_rows(connection, selection, period, ["job"], width=0)
    sizes = sa.select(rows.c.job, sa.func.sum(rows.c.gpu_us).label("gpu_us")).where(rows.c.job != 0)
    sizes = sizes.group_by(rows.c.job).subquery()
    largest = sa.select(sizes.c.job, sa.func.count().over()).order_by(sizes.c.gpu_us.desc(), sizes.c.job)
    ranked = connection.execute(largest.limit(offset + limit)).all()
    total = ranked[0][1] if ranked else 0
    page = _describe(connection, selection, period, [job for job, _ in ranked[offset:]])
    if period.end == FOREVER:
        # Jobs with no GPU time stored come last, so only the last page needs every running job.
        last_page = total < offset + limit
        names = None if last_page else [job.job for job in page]
        running = {job_id(job.owner): job for job in live_jobs(connection, selection, names) if job.owner.job}
        for job in page:
            if live := running.get(
                job_id(Owner(cluster=job.cluster or "", job=job.job, user=job.user or ""))
            ):
                job.running, job.traceable = True, live.traceable
        if last_page:
            stored = {job for job, _ in ranked}
            new = [job for id_, job in running.items() if id_ not in stored]
            page += map(_new_job, new[max(0, offset - total) : offset + limit - total])
            total += len(new)
    named = selection.workflow is not None or selection.job is not None
    if not total and named and not connection.scalar(select_jobs(1).where(*selection.on_jobs()).limit(1)):
        raise unknown(connection, selection)
    return Jobs(**period.dates(), total=total, rows=page)


def _new_job(job: LiveJob) -> Job:
    """One that has only just started, or that runs on a host without GPUs."""
    optional = ("alias", "cluster", "scheduler", "user", "team", "package")
    names: dict[str, Any] = {name: getattr(job.owner, name) or None for name in optional}
    return Job(
        **figures(Totals()),
        **names,
        job=job.owner.job,
        workflow=job.owner.workflow,
        hosts=job.hosts,
        first_seen=to_datetime(job.first_seen),
        last_seen=to_datetime(int(time.time())),
        running=True,
        traceable=job.traceable,
        shared=False,
        origins=["live"],
    )


def _describe(connection: sa.Connection, selection: Selection, period: Period, ids: list[int]) -> list[Job]:
    totals: dict[int, Totals] = defaultdict(Totals)
    facts: dict[int, list[tuple[int, list]]] = defaultdict(list)
    for (job, *values), gpu_us, sums, max_warps in grouped_sums(
        connection, selection, period, ("job", *_FACTS), job_ids=ids
    ):
        totals[job].add(gpu_us, sums, max_warps)
        facts[job].append((gpu_us, values))
    labels = {values[-1] for rows in facts.values() for _, values in rows}
    lifetimes = sa.select(
        jobs.c.job,
        *(sa.func.max(jobs.c[name]).label(name) for name in ("name", "alias", "scheduler", "last_seen")),
        sa.func.min(jobs.c.first_seen).label("first_seen"),
    )
    lifetimes = lifetimes.where(jobs.c.labels.in_(labels), jobs.c.job.in_(ids)).group_by(jobs.c.job)
    found = {row.job: row for row in connection.execute(lifetimes)}
    return [_job(found[job], totals[job], facts[job]) for job in ids if job in found]


def _job(row: sa.Row, totals: Totals, facts: list[tuple[int, list]]) -> Job:
    _, (workflow, *_) = max(facts)
    _, clusters, users, teams, packages, hosts, origins, shared, _ = map(
        set, zip(*(f for _, f in facts), strict=True)
    )
    return Job(
        **figures(totals),
        job=row.name,
        alias=row.alias or None,
        cluster=only(clusters),
        scheduler=row.scheduler or None,
        workflow=workflow,
        user=only(users),
        team=only(teams),
        package=only(packages - {""}),
        hosts=sorted(hosts),
        first_seen=to_datetime(row.first_seen),
        last_seen=to_datetime(row.last_seen),
        running=origins != {"replayed"} and row.last_seen > time.time() - RUNNING_WITHIN_S,
        traceable=False,
        shared=any(shared),
        origins=sorted(origins),
    )
