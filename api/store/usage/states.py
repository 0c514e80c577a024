"""Reads GPU time by state, with the names that prices and exemptions go by."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from ....core.wire.batch import Origin
from ..db.database import STATEMENTS_KEPT, fetch_all
from ..rollups.periods import Period
from .sums import Selection, by_label_set, named_job, usage_rows
from .tables import jobs, labelsets


class StatePart(NamedTuple):
    """The time of one owner on one kind of GPU. `extra` holds the further keys that were asked for."""

    workflow: str
    user: str
    team: str
    model: str
    cluster: str
    origin: Origin
    gpu_us: int
    working_us: int
    unused_us: int
    hung_us: int
    underfed_us: int
    spare_us: int
    judged_minutes: int | None
    extra: tuple


class JobNames(NamedTuple):
    name: str
    alias: str


_LABELS, _SUMS = StatePart._fields[:6], StatePart._fields[6:-2]
_FIXED = len(StatePart._fields) - 1


def state_parts(
    connection: sa.Connection,
    selection: Selection,
    period: Period,
    keys: Sequence[str] = (),
    *,
    step: int | None = None,
    job_ids: Sequence[int] | None = None,
) -> list[StatePart]:
    """Sum the period's time by state. Keys are label columns, or those of `usage_rows`."""
    row_keys = [key for key in keys if key not in labelsets.c]
    rows = usage_rows(connection, selection, period, row_keys, width=0, step=step, job_ids=job_ids)
    return [
        StatePart(*row[:_FIXED], extra=row[_FIXED:])
        for row in fetch_all(connection, _query(rows, tuple(keys)))
    ]


@lru_cache(maxsize=STATEMENTS_KEPT)
def _query(rows: sa.Subquery, keys: tuple[str, ...]) -> sa.Select[*tuple[Any, ...]]:
    summed = by_label_set(rows, only=(*_SUMS, "judged_minutes"))
    labels = labelsets.c[_LABELS]
    extra = [summed.c[key] if key in summed.c else labelsets.c[key] for key in keys]
    sums = (sa.cast(sa.func.sum(summed.c[name]), sa.BigInteger).label(name) for name in _SUMS)
    return (
        sa.select(*labels, *sums, sa.func.max(summed.c.judged_minutes))
        .add_columns(*(column.label(f"extra_{place}") for place, column in enumerate(extra)))
        .join_from(summed, labelsets, summed.c.labels == labelsets.c.id)
        .group_by(*labels, *extra)
    )


def jobs_named(connection: sa.Connection, names: Collection[str]) -> dict[int, JobNames]:
    """Find the jobs that go by any of these names, by id."""
    found = {}
    for name in names:
        query = sa.select(jobs.c.job, jobs.c.name, jobs.c.alias).where(named_job(name))
        found |= {job: JobNames(*rest) for job, *rest in connection.execute(query)}
    return found


def names_of_jobs(
    connection: sa.Connection, workflows: Collection[str], ids: Collection[int]
) -> dict[int, JobNames]:
    """Read the names of some jobs of these workflows, by id."""
    labels = sa.select(labelsets.c.id).where(labelsets.c.workflow.in_(workflows))
    query = sa.select(jobs.c.job, sa.func.max(jobs.c.name), sa.func.max(jobs.c.alias))
    query = query.where(jobs.c.labels.in_(labels), jobs.c.job.in_(ids)).group_by(jobs.c.job)
    return {job: JobNames(*rest) for job, *rest in connection.execute(query)}
