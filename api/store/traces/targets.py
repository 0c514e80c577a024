"""Stores and finds the processes that can be traced now, as their daemons last reported them."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable

import msgspec
import sqlalchemy as sa

from ....core.records import Owner
from ....core.wire.batch import clean_owner
from ....core.wire.tracing import POLL_S, Targets
from ..db.upsert import REPLACE, upsert
from ..usage.labels import read_rules
from ..usage.sums import Selection, named_job, select_jobs
from ..usage.tables import labelsets
from .tables import target_hosts, targets

REFRESH_S = 30
GONE_AFTER_S = POLL_S + 2 * REFRESH_S
_NAMES_PER_QUERY = 5000
_OWNER = Owner.__struct_fields__


class Process(msgspec.Struct, frozen=True, gc=False):
    host: str
    pid: int
    probe: bool
    parent: int
    rank: int | None
    gpus: float
    first_seen: int


class LiveJob(msgspec.Struct):
    owner: Owner  # after the operator's rules
    reported_workflow: str
    processes: list[Process]

    @property
    def traceable(self) -> bool:
        """Whether it has the probe. Without, a trace gives only Python stacks."""
        return any(process.probe for process in self.processes)

    @property
    def hosts(self) -> list[str]:
        return sorted({process.host for process in self.processes})

    @property
    def gpus(self) -> float:
        return sum(process.gpus for process in self.processes)

    @property
    def first_seen(self) -> int:
        return min(process.first_seen for process in self.processes)


def store_targets(connection: sa.Connection, report: Targets) -> None:
    """Replace the list of a host's processes."""
    now, host = int(time.time()), report.host
    by_pid = {} if report.leaving else {target.pid: target for target in report.targets}
    connection.execute(targets.delete().where(targets.c.host == host, targets.c.pid.not_in(by_pid)))
    rows = (
        (
            host,
            t.pid,
            *msgspec.structs.astuple(clean_owner(t.owner)),
            int(t.probe),
            t.parent,
            t.rank,
            round(t.gpus * 1000),
            now,
        )
        for t in by_pid.values()
    )
    upsert(
        connection, targets, rows, dict.fromkeys({*targets.c.keys()} - {"host", "pid", "first_seen"}, REPLACE)
    )
    upsert(connection, target_hosts, [(host, 0 if report.leaving else now)], {"last_seen": REPLACE})


def note_polling(connection: sa.Connection, hosts: Iterable[str]) -> None:
    """Mark these hosts as in touch, in one statement, so that polls themselves write nothing."""
    now = int(time.time())
    upsert(connection, target_hosts, ((host, now) for host in hosts), {"last_seen": REPLACE})


def forget_gone_hosts(connection: sa.Connection, before: float) -> None:
    gone = target_hosts.c.last_seen < int(before)
    connection.execute(targets.delete().where(targets.c.host.in_(sa.select(target_hosts.c.host).where(gone))))
    connection.execute(target_hosts.delete().where(gone))


def _polling() -> sa.Select[tuple[str]]:
    return sa.select(target_hosts.c.host).where(target_hosts.c.last_seen > int(time.time()) - GONE_AFTER_S)


def is_polling(connection: sa.Connection, host: str) -> bool:
    return connection.scalar(_polling().where(target_hosts.c.host == host)) is not None


def live_workflows(connection: sa.Connection, user: str | None = None) -> set[str]:
    """Return the names of the running workflows, after the operator's rules."""
    query = sa.select(targets.c.workflow).distinct().where(targets.c.host.in_(_polling()))
    reported = connection.scalars(query if user is None else query.where(targets.c.user == user))
    return set(map(read_rules(connection).workflow, reported))


def live_jobs(
    connection: sa.Connection, selection: Selection, names: Collection[str] | None = None
) -> list[LiveJob]:
    """Return running jobs, largest first, with or without stored GPU time. `names` keeps only those ids."""
    if selection.model is not None:
        return []
    rules = read_rules(connection)
    exact = {name: getattr(selection, name) for name in ("user", "package", "cluster", "host")}
    query = targets.select().filter_by(**{name: value for name, value in exact.items() if value is not None})
    query = query.where(targets.c.host.in_(_polling()))
    if selection.job is not None:
        query = query.where(named_job(selection.job, targets.c.job, targets.c.alias))
    if names is not None and len(names) <= _NAMES_PER_QUERY:
        query = query.where(targets.c.job.in_(names))
    if selection.workflow is not None:
        query = query.where(targets.c.workflow.in_(reported_as(connection, targets, selection.workflow)))
    groups: dict[tuple[str, ...], list[sa.Row]] = defaultdict(list)
    for row in connection.execute(query).all():
        # A process that no rule could place is a job of its own.
        groups[row.cluster, row.job or f"{row.host}:{row.pid}", row.user].append(row)
    jobs = []
    for rows in groups.values():
        owner = Owner(**{name: getattr(rows[0], name) for name in _OWNER})
        jobs.append(LiveJob(rules.apply(owner), owner.workflow, list(map(_process, rows))))
    jobs = [
        job
        for job in jobs
        if selection.team in (None, job.owner.team) and (names is None or job.owner.job in names)
    ]
    return sorted(jobs, key=lambda job: (-job.gpus, -len(job.processes), job.first_seen, job.owner.job))


def has_run(connection: sa.Connection, selection: Selection) -> bool:
    """Tell whether any stored job, running or not, matches the selection."""
    return bool(connection.scalar(select_jobs(1).where(*selection.on_jobs()).limit(1)))


def job_origins(connection: sa.Connection, selection: Selection) -> set[str]:
    """Return where the figures of the selection's stored jobs came from, such as `live` or `simulated`."""
    return set(connection.scalars(select_jobs(labelsets.c.origin).where(*selection.on_jobs()).distinct()))


def reported_as(connection: sa.Connection, table: sa.Table, workflow: str) -> list[str]:
    """Return the names in a table's `workflow` column that the operator's rules turn into this one."""
    rules = read_rules(connection)
    if not rules.rename:
        return [workflow]
    return [
        name
        for name in connection.scalars(sa.select(table.c.workflow).distinct())
        if rules.workflow(name) == workflow
    ]


def _process(row: sa.Row) -> Process:
    return Process(
        row.host, row.pid, bool(row.probe), row.parent, row.rank, row.milli_gpus / 1000, row.first_seen
    )
