"""Reads which jobs ran, when, and how much GPU time they held."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from msgspec import Struct

from ....core.wire.batch import Origin
from ..rollups.periods import Period
from .sums import Selection, grouped_sums, select_jobs, usage_rows
from .tables import jobs, labelsets


class LargestJobs(NamedTuple):
    ids: list[int]
    total: int  # of all the jobs that held GPUs, listed or not


class JobPart(Struct, gc=False):
    """The part of a job's GPU time that has one host, one label set and the same known metrics."""

    job: int
    labels: int
    host: str
    workflow: str
    cluster: str
    user: str
    team: str
    package: str
    origin: Origin
    shared: int
    gpu_us: int
    sums: Sequence[int | None]
    max_warps: int


_PART_KEYS = JobPart.__struct_fields__[: JobPart.__struct_fields__.index("gpu_us")]


class StoredJob(NamedTuple):
    id: int
    name: str
    alias: str
    scheduler: str
    first_seen: int
    last_seen: int


class Sighting(NamedTuple):
    """A job under one label set of GPU time."""

    labels: int
    job: int
    name: str
    alias: str
    first_seen: int
    last_seen: int
    cluster: str
    user: str
    workflow: str


def sightings(
    connection: sa.Connection, selection: Selection, period: Period | None = None, limit: int | None = None
) -> list[Sighting]:
    """List the selected jobs that held GPUs, at any time or in a period."""
    columns = (*jobs.c[Sighting._fields[:6]], *labelsets.c[Sighting._fields[6:]])
    query = select_jobs(*columns).where(*selection.on_jobs(), labelsets.c.max_warps > 0)
    query = query.where(*_seen_in(period)) if period else query
    return sorted(map(Sighting._make, connection.execute(query.limit(limit))))


def largest_jobs(connection: sa.Connection, selection: Selection, period: Period, limit: int) -> LargestJobs:
    """List the jobs that held the most GPU time in the period, largest first."""
    rows = usage_rows(connection, selection, period, ["job"], width=0)
    sizes = sa.select(rows.c.job, sa.func.sum(rows.c.gpu_us).label("gpu_us")).where(rows.c.job != 0)
    sizes = sizes.group_by(rows.c.job).subquery()
    query = sa.select(sizes.c.job, sa.func.count().over().label("total"))
    found = connection.execute(query.order_by(sizes.c.gpu_us.desc(), sizes.c.job).limit(limit)).all()
    return LargestJobs([row.job for row in found], found[0].total if found else 0)


def job_parts(
    connection: sa.Connection, selection: Selection, period: Period, ids: Sequence[int]
) -> list[JobPart]:
    """Sum these jobs' GPU use in the period."""
    rows = grouped_sums(connection, selection, period, _PART_KEYS, job_ids=ids)
    return [
        JobPart(*keys, gpu_us=gpu_us, sums=sums, max_warps=max_warps)
        for keys, gpu_us, sums, max_warps in rows
    ]


def read_jobs(connection: sa.Connection, parts: Collection[JobPart]) -> dict[int, StoredJob]:
    """Read the names and times of the jobs that these parts belong to, by id."""
    query = sa.select(
        jobs.c.job,
        *(sa.func.max(column) for column in jobs.c["name", "alias", "scheduler"]),
        sa.func.min(jobs.c.first_seen),
        sa.func.max(jobs.c.last_seen),
    ).where(jobs.c.labels.in_({part.labels for part in parts}), jobs.c.job.in_({part.job for part in parts}))
    return {row.job: StoredJob(*row) for row in connection.execute(query.group_by(jobs.c.job))}


def first_to_last_seen(
    connection: sa.Connection, selection: Selection, overlapping: Period | None = None
) -> Period | None:
    """Return the time from the first sight of the selected jobs to the last, or None if there are none.

    With `overlapping`, only the jobs seen in that period count, but each with its whole life.
    """
    query = select_jobs(sa.func.min(jobs.c.first_seen), sa.func.max(jobs.c.last_seen))
    conditions = selection.on_jobs() + ([] if overlapping is None else _seen_in(overlapping))
    first, last = connection.execute(query.where(*conditions)).one()
    return None if first is None else Period(first, last)


def job_origins(connection: sa.Connection, selection: Selection, period: Period) -> list[Origin]:
    """List the origins of the selected jobs that were seen in the period."""
    query = select_jobs(labelsets.c.origin).where(*selection.on_jobs(), *_seen_in(period))
    return sorted(connection.scalars(query.distinct()))


def _seen_in(period: Period) -> list[sa.ColumnElement[bool]]:
    return [jobs.c.last_seen > period.start, jobs.c.first_seen < period.end]
