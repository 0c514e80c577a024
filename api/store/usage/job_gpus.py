"""Reads jobs' totals for each of their GPUs, over their whole lives."""

from collections.abc import Collection
from heapq import nlargest
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from ....core.figures.metrics import JUDGED_NAMES, NAMES, Totals
from ..db.database import fetch_all
from ..rollups.periods import Period
from .jobs import rows_of_jobs
from .sums import Selection
from .tables import JOB_GPU_METRICS, job_gpus, jobs, labelsets

_WIDTH = JOB_GPU_METRICS[-1].id + 1


class JobGpu(Struct):
    """What one job of one user's workflow did on one GPU. Work with no job id has the job 0."""

    workflow: str
    user: str
    job: int
    host: str
    gpu: str  # empty for time from before GPUs were kept apart, which is of all that the job had on the host
    model: str
    cluster: str
    shared: bool
    first_seen: int
    last_seen: int
    first_used: int | None
    last_used: int | None
    peak_memory_mib: int | None
    totals: Totals


def gpus_of_jobs(connection: sa.Connection, keys: Collection[tuple[int, int]]) -> list[JobGpu]:
    """Read the GPUs of the jobs with these (label set, job) keys."""
    rows = job_gpus.c
    sums = (rows[name] if name in rows else sa.null() for name in (*NAMES[:_WIDTH], *JUDGED_NAMES))
    query = sa.select(rows.labels, labelsets.c.max_warps, *labelsets.c["workflow", "user"])
    query = query.add_columns(*rows["job", "host", "gpu"], *labelsets.c["model", "cluster", "shared"])
    query = query.add_columns(
        *rows["first_seen", "last_seen", "first_used", "last_used", "peak_memory_used_mib"]
    )
    query = query.add_columns(rows.gpu_us, *sums).join_from(
        job_gpus, labelsets, rows.labels == labelsets.c.id
    )
    found: dict[tuple, JobGpu] = {}
    facts = len(JobGpu.__struct_fields__) - 1
    for labels, max_warps, *row in rows_of_jobs(connection, query, job_gpus, keys):
        if (labels, row[2]) in keys:
            part = JobGpu(*row[:facts], totals=Totals(_WIDTH))
            part.shared = bool(part.shared)
            gpu = found.setdefault((part.workflow, part.user, part.job, part.host, part.gpu), part)
            if gpu is not part:
                _widen(gpu, part)
            gpu.totals.add(row[facts], row[facts + 1 :], max_warps)
    return list(found.values())


def _widen(gpu: JobGpu, part: JobGpu) -> None:
    def either(pick: Any, name: str) -> None:
        known = [value for value in (getattr(gpu, name), getattr(part, name)) if value is not None]
        setattr(gpu, name, pick(known, default=None))

    for name in ("first_seen", "first_used"):
        either(min, name)
    for name in ("last_seen", "last_used", "peak_memory_mib", "model"):
        either(max, name)
    gpu.shared = gpu.shared or part.shared


def most_unused_jobs(
    connection: sa.Connection,
    selection: Selection,
    period: Period,
    workflows: Collection[str],
    each: int,
    job_ids: Collection[int] | None = None,
) -> set[tuple[int, int]]:
    """Find the (label set, job) keys of the jobs with the most unused time, `each` for each user's workflow."""
    of_job = sa.and_(job_gpus.c.labels == jobs.c.labels, job_gpus.c.job == jobs.c.job)
    unused = sa.select(sa.func.sum(job_gpus.c.unused_us)).where(of_job).scalar_subquery()
    query = sa.select(labelsets.c.workflow, labelsets.c.user, jobs.c.job, jobs.c.labels, unused)
    query = query.join_from(labelsets, jobs, jobs.c.labels == labelsets.c.id).where(
        labelsets.c.workflow.in_(workflows),
        *selection.on_jobs(),
        jobs.c.last_seen > period.start,
        jobs.c.first_seen < period.end,
        *([] if job_ids is None else [jobs.c.job.in_(job_ids)]),
    )
    by_owner: dict[tuple[str, str], dict[int, list[tuple[int, int]]]] = {}
    for workflow, user, job, labels, unused_us in fetch_all(connection, query) if workflows else ():
        by_owner.setdefault((workflow, user), {}).setdefault(job, []).append((labels, int(unused_us or 0)))
    keys = set()
    for parts in by_owner.values():
        for job in nlargest(each, parts, key=lambda job, parts=parts: sum(us for _, us in parts[job])):
            keys.update((labels, job) for labels, _ in parts[job])
    return keys
