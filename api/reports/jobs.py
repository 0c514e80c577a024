"""Lists the jobs of a period, largest first."""

import time
from collections.abc import Collection, Iterable
from itertools import compress
from typing import Any

import numpy as np

from ...core.answers.usage import Job, Jobs, figures
from ...core.figures.metrics import Totals
from ...core.records import Owner
from ...core.times import MINUTE, to_datetime
from ...core.wire.batch import Origin
from ..store.columns.groups import Groups, first_in_order
from ..store.columns.reading import read_rows
from ..store.columns.rows import Rows
from ..store.columns.totals import GroupTotals, one_by_one
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.traces.targets import LiveJob, live_jobs
from ..store.usage.hosts import StoredHost, read_hosts
from ..store.usage.jobs import StoredJob, read_jobs
from ..store.usage.labels import job_id
from ..store.usage.sums import Selection
from .names import sole_name
from .selections import require_known_if_named

RUNNING_WITHIN_S = 2 * MINUTE
_NAMED = ("cluster", "user", "team", "package", "host", "shared", "origin")


def list_jobs(
    connection: Connection, selection: Selection, period: Period, limit: int = 50, offset: int = 0
) -> Jobs:
    """List a page of jobs by GPU time. A period with no end also has running jobs that have none yet."""
    rows = read_rows(connection, selection, [period], by_job=True)
    groups = Groups.by(rows["job"])
    ids = rows.codes.jobs.ids.take(groups.codes)
    named = np.flatnonzero(ids)
    largest = first_in_order(named, [groups.sum(*rows.pieces("gpu_us"))], ids.item, offset + limit)
    places, on_page = groups.picked(largest[offset:])
    page, total = _stored_jobs(connection, rows.take(places), on_page), len(named)
    if period.end > time.time():
        # Jobs with no GPU time stored come last, so only the last page needs every running job.
        last_page = total < offset + limit
        names = None if last_page else [job.job for job in page]
        running = {job_id(job.owner): job for job in live_jobs(connection, selection, names) if job.owner.job}
        _mark_running(page, running)
        if last_page:
            stored = set(ids.tolist())
            unstored = [job for id_, job in running.items() if id_ not in stored]
            page += map(_job_without_gpu_time, unstored[max(0, offset - total) : offset + limit - total])
            total += len(unstored)
    if not total:
        require_known_if_named(connection, selection)
    return Jobs(**period.dates(), total=total, rows=page)


def _stored_jobs(connection: Connection, rows: Rows, groups: Groups) -> list[Job]:
    """Describe the job of each group."""
    ids = rows.values("job", groups.examples)
    stored = read_jobs(connection, rows.records(rows.group("labels", "job").examples, "labels", "job"))
    named = rows.distinct(groups, *_NAMED)
    lately = [id_ in stored and stored[id_].last_seen > time.time() - RUNNING_WITHIN_S for id_ in ids]
    recent = {host for names in compress(named, lately) for host in names["host"]}
    hosts = read_hosts(connection, recent) if recent else {}
    workflows, _ = rows.largest(groups, rows["gpu_us"], "workflow")
    page = []
    for place, own in enumerate(one_by_one(figures(GroupTotals.of(rows, groups)))):
        if job := stored.get(ids[place]):
            names = named[place]
            own_hosts = [hosts[host] for host in names["host"] if host in hosts]
            page.append(_job(job, own, workflows[place][0], names, own_hosts))
    return page


def has_reported_past(host: StoredHost, moment: int) -> bool:
    """Say whether all that a host's daemon sampled before a moment has arrived."""
    return host.status.stopped or not host.last_seen or host.last_seen >= moment + host.status.flush_s


def is_running(origins: Collection[Origin], last_seen: int, hosts: Iterable[StoredHost]) -> bool:
    """Say whether a job was seen lately, and some host of it has not reported a later time without it."""
    is_loaded = bool(origins) and set(origins) <= {"imported", "replayed"}
    lately = not is_loaded and last_seen > time.time() - RUNNING_WITHIN_S
    ended = [has_reported_past(host, last_seen) for host in hosts if host.last_seen] if lately else []
    return lately and not (ended and all(ended))


def _job(
    stored: StoredJob, own: dict[str, Any], workflow: str, names: dict[str, set[Any]], hosts: list[StoredHost]
) -> Job:
    return Job(
        **own,
        job=stored.name,
        alias=stored.alias or None,
        cluster=sole_name(names["cluster"]),
        scheduler=stored.scheduler or None,
        workflow=workflow,
        user=sole_name(names["user"]),
        team=sole_name(names["team"]),
        package=sole_name(names["package"] - {""}),
        hosts=sorted(names["host"]),
        first_seen=to_datetime(stored.first_seen),
        last_seen=to_datetime(stored.last_seen),
        running=is_running(names["origin"], stored.last_seen, hosts),
        traceable=False,
        shared=any(names["shared"]),
        origins=sorted(names["origin"]),
    )


def _mark_running(jobs: list[Job], running: dict[int, LiveJob]) -> None:
    for job in jobs:
        owner = Owner(cluster=job.cluster or "", job=job.job, user=job.user or "")
        if live := running.get(job_id(owner)):
            job.running, job.traceable = True, live.traceable


def _job_without_gpu_time(job: LiveJob) -> Job:
    """Describe a job that has only just started, or that runs on a host without GPUs."""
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
