"""Reads which jobs ran, when, and how much GPU time they held."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from ....core.wire.batch import Origin
from ..rollups.periods import Period
from .sums import Selection, named_job, select_jobs
from .tables import jobs, labelsets

_JOBS_AT_ONCE = 64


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
    ).group_by(jobs.c.job)
    return {row.job: StoredJob(*row) for row in rows_of_jobs(connection, query, jobs, keys)}


def rows_of_jobs(
    connection: sa.Connection,
    query: sa.Select[*tuple[Any, ...]],
    table: sa.Table,
    keys: Collection[tuple[int, int]],
) -> Iterator[sa.Row[*tuple[Any, ...]]]:
    """Run a query for a table's rows with these (label set, job) keys, and maybe these jobs' under others' label sets.

    The database tries each label set with each job, so it gets a few jobs at a time.
    """
    label_sets: dict[int, set[int]] = defaultdict(set)
    for labels, job in sorted(keys):
        label_sets[job].add(labels)
    query = query.where(table.c.labels.in_(sa.bindparam("sets")), table.c.job.in_(sa.bindparam("ids")))
    ids = list(label_sets)
    for start in range(0, len(ids), _JOBS_AT_ONCE):
        some = ids[start : start + _JOBS_AT_ONCE]
        sets = set().union(*map(label_sets.__getitem__, some))
        yield from connection.execute(query, {"sets": list(sets), "ids": some}).all()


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
