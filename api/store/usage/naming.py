"""Files imported time under another owner, in every table that has it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from ....core.records import UNATTRIBUTED, Owner
from ....core.times import DAY, MINUTE
from ....core.wire.naming import IMPORTED, MOST_JOBS, Naming, UnnamedJob, WholeHost
from ..db.database import lock
from ..rollups.definition import COARSE_STEPS, SUM, merges_of
from ..rollups.periods import FILLED, Coverage, cover_coarse
from ..rollups.writing import add_rows, delete_rows, merged
from .labels import JobSightings, Labels, job_id, labels_id, store_labels
from .revisions import stamp_period
from .rows import SUMS, UsageWriter, is_use
from .tables import USAGE_SUMS, coarse_usage, gpu_minutes, job_gpus, jobs, labelsets

_MERGES = list(merges_of(gpu_minutes).values())
_IMPORTED = (labelsets.c.source == IMPORTED, labelsets.c.origin != "live")
_ONLY_NUMBERED = (*_IMPORTED, jobs.c.scheduler == "slurm", labelsets.c.reported_workflow == jobs.c.name)
_JOBS_WITH_LABELS = jobs.join(labelsets, jobs.c.labels == labelsets.c.id)
_STEPS = {sums.table: tuple(sums.steps) for sums in USAGE_SUMS} | {coarse_usage: tuple(COARSE_STEPS)}


def hold_off_ingest(connection: sa.Connection) -> None:
    """Keep all other writers of sums waiting until the transaction ends."""
    lock(connection, [FILLED])


def unnamed_jobs(connection: sa.Connection, after: int) -> list[UnnamedJob]:
    """List the next imported jobs whose number stands for their workflow, in the order of their label sets."""
    query = sa.select(jobs, labelsets.c.cluster, labelsets.c.user).select_from(_JOBS_WITH_LABELS)
    query = query.where(*_ONLY_NUMBERED, jobs.c.labels > after).order_by(jobs.c.labels).limit(MOST_JOBS)
    rows = connection.execute(query).all()
    any_host = sa.select(job_gpus.c.labels, sa.func.min(job_gpus.c.host)).group_by(job_gpus.c.labels)
    hosts = dict(
        connection.execute(any_host.where(job_gpus.c.labels.in_([row.labels for row in rows]))).all()
    )
    return [
        UnnamedJob(
            labels=row.labels,
            owner=Owner(
                cluster=row.cluster, scheduler="slurm", job=row.name, workflow=row.name, user=row.user
            ),
            host=hosts.get(row.labels, ""),
            first_seen=row.first_seen,
            last_seen=row.last_seen,
        )
        for row in rows
    ]


def name_jobs(connection: sa.Connection, namings: Sequence[Naming]) -> int:
    """Move all rows of unnamed jobs' label sets to their owners'. Return how many jobs that was."""
    owners = {naming.labels: naming.owner for naming in namings}
    query = sa.select(labelsets, jobs.c.first_seen, jobs.c.last_seen).select_from(_JOBS_WITH_LABELS)
    found = connection.execute(query.where(*_ONLY_NUMBERED, jobs.c.labels.in_(owners))).all()
    if not found:
        return 0
    new_labels = {row.id: _with_owner(row, owners[row.id]) for row in found}
    store_labels(connection, new_labels.values())
    new_keys = {
        old: {"labels": labels_id(new), "job": job_id(owners[old])} for old, new in new_labels.items()
    }
    start, end = min(row.first_seen for row in found), max(row.last_seen for row in found)
    for table in (*_STEPS, job_gpus):
        for within in _within(table, start, end):
            _move(connection, table, new_keys, within)
    connection.execute(jobs.delete().where(jobs.c.labels.in_(new_keys)))
    sightings = JobSightings()
    for row in found:
        sightings.add(new_keys[row.id]["labels"], owners[row.id], row.first_seen, row.last_seen)
    sightings.store(connection)
    stamp_period(connection, start, end)
    return len({owners[row.id] for row in found})


def _with_owner(row: Any, owner: Owner) -> Labels:
    names = owner.cluster or row.cluster, owner.workflow, owner.user, owner.team, owner.package
    return Labels(*names, row.model, row.source, row.cause, row.origin, row.max_warps, row.shared)


def _within(table: sa.Table, start: int, end: int) -> Iterator[list[sa.ColumnElement[bool]]]:
    """Yield, for each of a table's steps, the range of its key that may have rows of a period."""
    if "t" not in table.c:
        yield []
    for step in _STEPS.get(table, ()):
        yield [
            table.c.t > start - step,
            table.c.t < end,
            *([table.c.step == step] if "step" in table.c else []),
        ]


def _move(
    connection: sa.Connection,
    table: sa.Table,
    new_keys: Mapping[int, Mapping[str, int]],
    within: list[sa.ColumnElement[bool]],
) -> None:
    chosen = [*within, table.c.labels.in_(new_keys)]
    names, groups = table.primary_key.columns.keys(), defaultdict(list)
    for row in connection.execute(table.select().where(*chosen)):
        new = new_keys[row.labels]
        groups[tuple(map(new.get, names, row))].append(row[len(names) :])
    if groups:
        delete_rows(connection, table, chosen)
        merges = list(merges_of(table).values())
        add_rows(connection, table, ((*key, *merged(group, merges)) for key, group in groups.items()))


def name_hosts(connection: sa.Connection, stretches: Sequence[WholeHost], coverage: Coverage) -> int:
    """Give jobs the whole minutes of their hosts' imported time with no owner, where each GPU's is still kept.

    Return how many jobs got any.
    """
    query = labelsets.select().where(
        *_IMPORTED, labelsets.c.reported_workflow.in_(["", UNATTRIBUTED.workflow])
    )
    unowned = {row.id: row for row in connection.execute(query)} if stretches else {}
    if not unowned:
        return 0
    start, end = min(each.start for each in stretches), max(each.end for each in stretches)
    by_host = defaultdict(list)
    for each in stretches:
        by_host[each.host].append(
            (each.start + -each.start % MINUTE, each.end - each.end % MINUTE, each.owner)
        )
    mover = _Mover(coverage)
    for table in (gpu_minutes, coarse_usage):
        for within in _within(table, max(start, coverage.horizon.minutes), end):
            query = table.select().where(*within, table.c.labels.in_(unowned), table.c.host.in_(by_host))
            for row in connection.execute(query.where(table.c.t >= coverage.horizon.minutes)):
                mover.move(row, unowned[row.labels], by_host[row.host])
    if mover.owners:
        mover.write(connection)
        for table in (*_STEPS, job_gpus):
            for within in _within(table, start - DAY, end):
                emptied = [table.c.labels.in_(unowned), table.c.gpu_us == 0]
                delete_rows(connection, table, [*within, *emptied])
    return len(mover.owners)


class _Mover:
    """Takes rows of one GPU out of the sums, and puts their parts back under the owner of each."""

    def __init__(self, coverage: Coverage) -> None:
        self._coverage, self._writer = coverage, UsageWriter(coverage, len(_MERGES) - SUMS.start)
        self._labels: set[Labels] = set()
        self._sightings = JobSightings()
        self._coarse: set[tuple[int, tuple[int, int]]] = set()
        self.owners: set[Owner] = set()

    def move(self, row: Any, labels: Any, stretches: list[tuple[int, int, Owner]]) -> None:
        minutes, amounts = getattr(row, "minutes", 1), row[-len(_MERGES) :]
        start = row._mapping["t"]  # a row's `t` is SQLAlchemy's own
        end = start + minutes * MINUTE
        held = [each for each in stretches if max(each[0], start) < min(each[1], end)]
        if not held:
            return
        place, kept = (row.host, row.gpu, row.measured), bool(labels.reported_workflow)
        self._add((start, row.labels, 0, *place), minutes, _share(amounts, minutes, 0, minutes), labels, kept)
        edges = {start, end, *(edge for each in held for edge in each[:2] if start < edge < end)}
        for first, last in pairwise(sorted(edges)):
            part = _share(amounts, (first - start) // MINUTE, (last - start) // MINUTE, minutes)
            owner = next((owner for opens, closes, owner in held if opens <= first < closes), None)
            ids = row.labels, 0
            if owner:
                new = _with_owner(labels, owner)
                ids = labels_id(new), job_id(owner)
                self._labels.add(new)
                self._sightings.add(ids[0], owner, first, last)
                self.owners.add(owner)
            self._add((first, *ids, *place), (last - first) // MINUTE, part, labels, kept or bool(owner))

    def _add(self, key: tuple, minutes: int, amounts: list[Any], labels: Any, to_job: bool) -> None:
        if minutes == 1:
            self._writer.add_minute(key, amounts)
        else:
            self._writer.add_sample(key, minutes, amounts)
            step = min(step for step in COARSE_STEPS if step >= minutes * MINUTE)
            self._coarse.add((step, (key[0], key[0] + minutes * MINUTE)))
        if to_job:
            self._writer.add_to_job(key, minutes, amounts, used=is_use(amounts, minutes, bool(labels.shared)))

    def write(self, connection: sa.Connection) -> None:
        cover_coarse(connection, self._coverage, self._coarse)
        store_labels(connection, self._labels)
        self._writer.write_hosts_rows(connection)
        self._sightings.store(connection)
        self._writer.write_shared_rows(connection)


def _share(amounts: Sequence[Any], first: int, last: int, minutes: int) -> list[Any]:
    """Take some of a row's minutes, so that the parts add up. From its end back to 0 is the row's negative."""
    return [
        value * last // minutes - value * first // minutes if value and merge is SUM else value
        for value, merge in zip(amounts, _MERGES, strict=True)
    ]
