"""Lists what can be recovered, largest first, each with its cause and what to do."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ....core.answers.waste import ExemptRow, Waste, WasteGrouping, WasteRow
from ....core.times import to_datetime
from ...store.columns.groups import Groups, first_in_order
from ...store.columns.rows import Rows
from ...store.db.database import Connection
from ...store.rollups.periods import Period
from ...store.usage.job_gpus import JobGpu, most_unused_jobs
from ...store.usage.jobs import read_jobs
from ...store.usage.judging import unjudged_before
from ...store.usage.labels import read_rules
from ...store.usage.sums import Selection
from ..names import sole_name
from ..selections import require_known_if_named
from .accounts import Account, Books
from .causes import (
    JOBS_LOOKED_AT,
    held_in,
    is_mainly_unused,
    is_sliver,
    lasting_fixes,
    main_cause,
    with_quiet_hours,
)

_NAMED = ("workflow", "user", "team", "cluster", "origin", "labels")


class _Row(NamedTuple):
    key: tuple
    account: Account
    owner: tuple  # the workflow and user with the most time in the state that this row mainly loses
    unused_share: float  # of that owner's time in this row
    names: dict[str, set[Any]]


def list_waste(
    connection: Connection,
    selection: Selection,
    period: Period,
    by: WasteGrouping = "workflow",
    limit: int = 50,
    offset: int = 0,
) -> Waste:
    """Work out a period's recoverable hours and their cost. By workflow, each user's is a row of its own."""
    books = Books(connection, read_rules(connection), selection, period, by_job=by in ("job", "host"))
    if not len(books.rows):
        require_known_if_named(connection, selection)
    return waste_in(connection, books, by, limit, offset)


def waste_in(connection: Connection, books: Books, by: WasteGrouping, limit: int, offset: int = 0) -> Waste:
    """List the waste in time that has been read already."""
    selection, period = books.selection, books.period
    groups, counted = _grouped(books.rows, by), books.reason == 0
    groups, key_of = groups.only(counted), _keys(books.rows, groups, by)
    # Exempt time is one more group, which has nothing to recover.
    accounts = books.accounts(Groups(groups.of_rows, groups.count + 1))
    held, [unallocated] = accounts.whole(), books.unallocated()
    by_cost = bool(held.priced_us) and not held.unpriced_recoverable_us
    sizes = [accounts["recoverable_us"]]
    if by_cost:  # rounding lets equal costs tie, however their parts were added up
        sizes.insert(0, accounts["recoverable_cost_us"].round())
    listed = np.flatnonzero(accounts["recoverable_us"])
    numbers = first_in_order(listed, sizes, key_of, offset + limit)[offset:]
    places, on_page = groups.only(books.held).picked(numbers)
    page = _described(books.take(places), on_page, list(map(key_of, numbers)), accounts.listed(numbers))
    exempted = books.take(np.flatnonzero(~counted))
    by_reason = exempted.without_exemptions().accounts(Groups(exempted.reason, len(books.reasons)))
    exempt, judging = by_reason.whole(), unjudged_before(connection)
    return Waste(
        **held.figures(),
        **period.dates(),
        by=by,
        currency=books.rules.currency,
        ordered_by="cost" if by_cost else "hours",
        unallocated_gpu_hours=unallocated.gpu_hours,
        unallocated_cost=unallocated.cost,
        exempt_gpu_hours=exempt.recoverable_gpu_hours,
        exempt_cost=exempt.recoverable_cost,
        exempt=[
            ExemptRow(**account.figures(), reason=reason)
            for reason, account in sorted(zip(books.reasons, by_reason.listed(), strict=True))
            if account.gpu_us
        ],
        judging_before=to_datetime(judging) if judging > period.start else None,
        origins=books.rows.origins(),
        total=len(listed),
        rows=_explained(connection, selection, period, by, page) if page else [],
    )


def _grouped(rows: Rows, by: WasteGrouping) -> Groups:
    if by != "job":
        return rows.group("workflow", "user") if by == "workflow" else rows.group(by)
    # Work with no job id stays apart by its owner.
    codes = np.array(rows["job"])
    jobless = np.flatnonzero(codes == 0)
    codes[jobless] = codes.max(initial=0) + 1 + rows.take(jobless).group("workflow", "user").of_rows
    return Groups.by(codes)


def _keys(rows: Rows, groups: Groups, by: WasteGrouping) -> Callable[[int], tuple]:
    """Make a function that gives the values which tell a group from all others."""
    names = {"workflow": ("workflow", "user"), "job": ("job", "workflow", "user")}.get(by, (by,))
    readers = [rows.reader(name, groups.examples) for name in names]
    return lambda number: tuple([read(number) for read in readers])


def _described(books: Books, groups: Groups, keys: list[tuple], accounts: list[Account]) -> list[_Row]:
    """Work out what a page says of each group, from the rows of just those groups."""
    rows = books.rows
    mainly_unused = np.array([is_mainly_unused(account) for account in accounts], bool).take(groups.of_rows)
    lost_us = np.where(mainly_unused, books.unused_us, rows["hung_us"] + rows["spare_us"])
    owners, theirs = rows.largest(groups, lost_us, "workflow", "user")
    shares = (theirs.sum(books.unused_us) / theirs.sum(books.gpu_us)).tolist()
    names = rows.distinct(groups, *_NAMED)
    return list(map(_Row, keys, accounts, owners, shares, names))


def _explained(
    connection: Connection, selection: Selection, period: Period, by: WasteGrouping, page: list[_Row]
) -> list[WasteRow]:
    unused = {row.owner[0] for row in page if is_mainly_unused(row.account)}
    ids = {row.key[0] for row in page} if by == "job" else None
    keys = most_unused_jobs(connection, selection, period, unused, max(JOBS_LOOKED_AT, len(ids or ())), ids)
    gpus: dict[tuple[str, str], list[JobGpu]] = defaultdict(list)
    for gpu in held_in(connection, period, keys):
        gpus[gpu.workflow, gpu.user].append(gpu)
    of_jobs = {(labels, row.key[0]) for row in page if ids and row.key[0] for labels in row.names["labels"]}
    jobs = read_jobs(connection, of_jobs) if of_jobs else {}
    acted_on = {row.key for row in page if by == "workflow" and not is_sliver(row.account)}
    fixes = lasting_fixes(connection, selection, period, acted_on)
    answers = []
    for (name, *_), account, owner, unused_share, names in page:
        finding = main_cause(
            account, [gpu for gpu in gpus[owner] if by != "job" or gpu.job == name], unused_share
        )
        narrowed = replace(selection, workflow=owner[0], user=owner[1])
        if by == "job":
            narrowed = replace(narrowed, job=jobs[name].name if name in jobs else selection.job)
            name = jobs[name].alias or jobs[name].name if name in jobs else ""
        if by in ("workflow", "job") and is_sliver(account):
            cause = action = None
        else:
            cause, action = fixes.get(owner) or with_quiet_hours(connection, narrowed, period, finding)
            if by not in ("workflow", "job"):
                action = f"Start with {owner[0]}: {action[0].lower()}{action[1:]}"
        answers.append(
            WasteRow(
                **account.figures(),
                workflow=sole_name(names["workflow"]),
                user=sole_name(names["user"]),
                team=sole_name(names["team"]),
                cluster=sole_name(names["cluster"]),
                name=name or None,
                cause=cause,
                action=action,
                origins=sorted(names["origin"]),
            )
        )
    return answers
