"""Reads which jobs ran, when, and how much GPU time they held."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from ....core.wire.batch import Origin
from ..rollups.periods import Period
from .sums import Selection, named_job, select_jobs
from .tables import jobs, labelsets


class JobNames(NamedTuple):
    name: str
    alias: str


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


def read_jobs(connection: sa.Connection, keys: Collection[tuple[int, int]]) -> dict[int, StoredJob]:
    """Read the names and times of the jobs with these (label set, job) keys, by id."""
    query = sa.select(
        jobs.c.job,
        *(sa.func.max(column) for column in jobs.c["name", "alias", "scheduler"]),
        sa.func.min(jobs.c.first_seen),
        sa.func.max(jobs.c.last_seen),
    ).where(jobs.c.labels.in_({labels for labels, _ in keys}), jobs.c.job.in_({job for _, job in keys}))
    return {row.job: StoredJob(*row) for row in connection.execute(query.group_by(jobs.c.job))}


def jobs_named(connection: sa.Connection, names: Collection[str]) -> tuple[dict[int, JobNames], set[int]]:
    """Find the jobs that go by any of these names, by id, and the ids of their label sets."""
    found, label_sets = {}, set()
    for name in names:
        query = sa.select(*jobs.c["labels", "job", "name", "alias"]).where(named_job(name))
        for row in connection.execute(query):
            found[row.job] = JobNames(row.name, row.alias)
            label_sets.add(row.labels)
    return found, label_sets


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
