"""Lists the jobs of a period, largest first."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ...core.answers.usage import Job, Jobs, figures
from ...core.figures.metrics import Totals
from ...core.records import Owner
from ...core.times import MINUTE, to_datetime
from ...core.wire.batch import Origin
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.traces.targets import LiveJob, live_jobs
from ..store.usage.hosts import StoredHost, read_hosts
from ..store.usage.jobs import JobPart, StoredJob, job_parts, largest_jobs, read_jobs
from ..store.usage.labels import job_id
from ..store.usage.sums import Selection
from .names import sole_name
from .selections import require_known_if_named

RUNNING_WITHIN_S = 2 * MINUTE


def list_jobs(
    connection: Connection, selection: Selection, period: Period, limit: int = 50, offset: int = 0
) -> Jobs:
    """List a page of jobs by GPU time. A period with no end also has running jobs that have none yet."""
    largest = largest_jobs(connection, selection, period, offset + limit)
    page, total = _stored_jobs(connection, selection, period, largest.ids[offset:]), largest.total
    if period.end > time.time():
        # Jobs with no GPU time stored come last, so only the last page needs every running job.
        last_page = total < offset + limit
        names = None if last_page else [job.job for job in page]
        running = {job_id(job.owner): job for job in live_jobs(connection, selection, names) if job.owner.job}
        _mark_running(page, running)
        if last_page:
            stored = set(largest.ids)
            unstored = [job for id_, job in running.items() if id_ not in stored]
            page += map(_job_without_gpu_time, unstored[max(0, offset - total) : offset + limit - total])
            total += len(unstored)
    if not total:
        require_known_if_named(connection, selection)
    return Jobs(**period.dates(), total=total, rows=page)


def _stored_jobs(connection: Connection, selection: Selection, period: Period, ids: list[int]) -> list[Job]:
    parts = job_parts(connection, selection, period, ids)
    by_job: dict[int, list[JobPart]] = defaultdict(list)
    for part in parts:
        by_job[part.job].append(part)
    stored = read_jobs(connection, parts)
    recent = {job.id for job in stored.values() if job.last_seen > time.time() - RUNNING_WITHIN_S}
    hosts = read_hosts(connection, {part.host for part in parts if part.job in recent}) if recent else {}
    return [_job(stored[id_], by_job[id_], hosts) for id_ in ids if id_ in stored]


def has_reported_past(host: StoredHost, moment: int) -> bool:
    """Say whether all that a host's daemon sampled before a moment has arrived."""
    return host.status.stopped or not host.last_seen or host.last_seen >= moment + host.status.flush_s


def is_running(origins: Collection[Origin], last_seen: int, hosts: Iterable[StoredHost]) -> bool:
    """Say whether a job was seen lately, and some host of it has not reported a later time without it."""
    is_loaded = bool(origins) and set(origins) <= {"imported", "replayed"}
    lately = not is_loaded and last_seen > time.time() - RUNNING_WITHIN_S
    ended = [has_reported_past(host, last_seen) for host in hosts if host.last_seen] if lately else []
    return lately and not (ended and all(ended))


def _job(stored: StoredJob, parts: list[JobPart], hosts: Mapping[str, StoredHost]) -> Job:
    totals, by_workflow = Totals(), Counter[str]()
    for part in parts:
        by_workflow[part.workflow] += part.gpu_us
        totals.add(part.gpu_us, part.sums, part.max_warps)
    origins: list[Origin] = sorted({part.origin for part in parts})
    return Job(
        **figures(totals),
        job=stored.name,
        alias=stored.alias or None,
        cluster=sole_name({part.cluster for part in parts}),
        scheduler=stored.scheduler or None,
        workflow=max(sorted(by_workflow), key=by_workflow.__getitem__),
        user=sole_name({part.user for part in parts}),
        team=sole_name({part.team for part in parts}),
        package=sole_name({part.package for part in parts} - {""}),
        hosts=sorted({part.host for part in parts}),
        first_seen=to_datetime(stored.first_seen),
        last_seen=to_datetime(stored.last_seen),
        running=is_running(
            origins, stored.last_seen, (hosts[part.host] for part in parts if part.host in hosts)
        ),
        traceable=False,
        shared=any(part.shared for part in parts),
        origins=origins,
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
