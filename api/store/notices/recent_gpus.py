"""Reads how each GPU has spent its last minutes."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from ....core.times import MINUTE
from ....core.wire.batch import Origin
from ..db.database import fetch_all
from ..rollups.periods import Period
from ..usage.sums import Selection, usage_rows
from ..usage.tables import jobs, labelsets


class RecentGpu(NamedTuple):
    """One holder's minutes on one GPU. Each moment is the start of a minute, and is 0 if there is none."""

    cluster: str
    user: str
    job: int
    jobless_workflow: str  # what tells work with no job id apart
    host: str
    gpu: str
    origin: Origin
    first: int
    last: int
    minutes: int  # that have a row
    last_active: int  # neither unused nor hung, which includes unknown
    last_hung: int
    last_nonzero: int  # in which utilisation was unknown, or anything was above 0
    shared: int
    from_file: int

    @property
    def missing(self) -> int:
        return (self.last - self.first) // MINUTE + 1 - self.minutes

    @property
    def idle_s(self) -> int:
        """Give the time for which it is known to have been unused or hung, up to its last minute."""
        return max(0, self.last - max(self.first - MINUTE, self.last_active) - self.missing * MINUTE)


class JobLabels(NamedTuple):
    """A job under one label set."""

    last_seen: int
    labels: int
    job: int
    cluster: str
    user: str
    team: str
    workflow: str
    reported_workflow: str  # before the rules
    name: str
    alias: str
    scheduler: str

    @property
    def own_id(self) -> str:
        """Give the id that means this job alone. One task of an array has the id that means them all.

        Other tasks do not go by their aliases, since a job can inherit one from the task that submitted it.
        """
        return self.alias if self.alias.startswith(f"{self.name}_") else self.name


def recent_gpus(
    connection: sa.Connection, period: Period, job_ids: Sequence[int] | None = None
) -> list[RecentGpu]:
    """Sum up each holder's minutes on each GPU, leaving out simulated ones. Longer samples count by the minute."""
    keys = ["job", "host", "gpu", "t"]
    rows = usage_rows(connection, Selection(), period, keys, step=MINUTE, job_ids=job_ids)
    row, labels, none = rows.c, labelsets.c, sa.literal_column("0")

    def greatest(
        value: sa.ColumnElement[int] | int, condition: sa.ColumnElement[bool]
    ) -> sa.ColumnElement[int]:
        return sa.func.max(sa.case((condition, value), else_=none))

    # Sharing a sample out rounds each sum by itself, so idle time may fall a microsecond short.
    active = sa.func.coalesce(row.unused_us + row.hung_us, 0) < row.gpu_us - 2
    busy = sa.func.coalesce(row.gpu_util, 1) + sa.func.coalesce(row.sm_active, 0) > 0
    jobless = sa.case((row.job == none, labels.workflow), else_=sa.literal_column("''"))
    grouped = (labels.cluster, labels.user, row.job, jobless, row.host, row.gpu)
    figures = (
        sa.func.max(labels.origin),
        sa.func.min(row.t),
        sa.func.max(row.t),
        sa.func.count(sa.distinct(row.t)),
        greatest(row.t, active),
        greatest(row.t, row.hung_us > 0),
        greatest(row.t, sa.or_(busy, active)),
        sa.func.max(labels.shared),
        greatest(1, labels.origin == "replayed"),
    )
    named = (each.label(name) for each, name in zip((*grouped, *figures), RecentGpu._fields, strict=True))
    query = sa.select(*named).join_from(rows, labelsets, row.labels == labels.id)
    query = query.where(labels.origin != "simulated").group_by(*grouped)
    return [RecentGpu(*each) for each in fetch_all(connection, query)]


def labels_of_jobs(connection: sa.Connection, seen_after: int) -> list[JobLabels]:
    """List the label sets under which jobs have held GPUs since a moment, the latest last."""
    columns = (jobs.c[name] if name in jobs.c else labelsets.c[name] for name in JobLabels._fields)
    query = sa.select(*columns).join_from(jobs, labelsets, jobs.c.labels == labelsets.c.id)
    query = query.where(
        jobs.c.last_seen > seen_after, labelsets.c.max_warps > 0, labelsets.c.origin != "simulated"
    )
    return sorted(JobLabels(*each) for each in fetch_all(connection, query))


def labels_of_job(connection: sa.Connection, job: JobLabels) -> set[tuple[int, int]]:
    """Give the (label set, job) keys of a job's whole life."""
    query = sa.select(jobs.c.labels).where(jobs.c.name == job.name, jobs.c.job == job.job)
    return {(labels, job.job) for labels in connection.scalars(query)}
