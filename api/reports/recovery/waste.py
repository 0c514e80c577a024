"""Lists what can be recovered, largest first, each with its cause and what to do."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from ....core.answers.waste import ExemptRow, Waste, WasteGrouping, WasteRow
from ....core.times import to_datetime
from ....core.wire.batch import Origin
from ...store.db.database import Connection
from ...store.rollups.periods import Period
from ...store.usage.job_gpus import JobGpu, most_unused_jobs
from ...store.usage.judging import unjudged_before
from ...store.usage.labels import read_rules
from ...store.usage.states import StatePart, names_of_jobs
from ...store.usage.sums import Selection
from ..names import sole_name
from ..selections import require_known_if_named
from .accounts import Account, Entry, entries
from .causes import (
    JOBS_LOOKED_AT,
    held_in,
    is_mainly_unused,
    is_sliver,
    lasting_fixes,
    main_cause,
    with_quiet_hours,
)

_EXTRA_KEYS = ("job", "host", "package")  # groupings that a part does not have by itself


class _Row:
    __slots__ = ("account", "key", "parts")

    def __init__(self, key: tuple) -> None:
        self.key, self.account = key, Account()
        self.parts: list[StatePart] = []

    def largest_owner(self) -> tuple[str, str]:
        """Give the workflow and user with the most time in the state that this row mainly loses."""
        states = ("unused_us",) if is_mainly_unused(self.account) else ("hung_us", "spare_us")
        lost: dict[tuple[str, str], int] = defaultdict(int)
        for part in self.parts:
            lost[part.workflow, part.user] += sum(getattr(part, state) for state in states)
        return max(sorted(lost), key=lost.__getitem__)


def list_waste(
    connection: Connection,
    selection: Selection,
    period: Period,
    by: WasteGrouping = "workflow",
    limit: int = 50,
    offset: int = 0,
) -> Waste:
    """Work out a period's recoverable hours and their cost. By workflow, each user's is a row of its own."""
    rules = read_rules(connection)
    held, unallocated, exempt = Account(), Account(), Account()
    by_reason: dict[str, Account] = defaultdict(Account)
    rows: dict[tuple, _Row] = {}
    origins: set[Origin] = set()
    for entry in entries(connection, rules, selection, period, [by] if by in _EXTRA_KEYS else []):
        part = entry.part
        origins.add(part.origin)
        (held if part.workflow else unallocated).add(entry)
        if entry.exemption:
            for account in (exempt, by_reason[entry.exemption.reason]):
                account.add(Entry(part, entry.per_hour, None))
        elif part.workflow:
            key = _key(part, by)
            row = rows.get(key) or rows.setdefault(key, _Row(key))
            row.account.add(entry)
            row.parts.append(part)
    if not origins:
        require_known_if_named(connection, selection)
    by_cost = bool(held.priced_us) and not held.unpriced_recoverable_us
    size = attrgetter(*("recoverable_cost_us",) * by_cost, "recoverable_us")
    listed = sorted((row for row in rows.values() if row.account.recoverable_us), key=attrgetter("key"))
    listed.sort(key=lambda row: size(row.account), reverse=True)
    judging = unjudged_before(connection)
    return Waste(
        **held.figures(),
        **period.dates(),
        by=by,
        currency=rules.currency,
        ordered_by="cost" if by_cost else "hours",
        unallocated_gpu_hours=unallocated.gpu_hours,
        unallocated_cost=unallocated.cost,
        exempt_gpu_hours=exempt.recoverable_gpu_hours,
        exempt_cost=exempt.recoverable_cost,
        exempt=[ExemptRow(**by_reason[reason].figures(), reason=reason) for reason in sorted(by_reason)],
        judging_before=to_datetime(judging) if judging > period.start else None,
        origins=sorted(origins),
        total=len(listed),
        rows=_explained(connection, selection, period, by, listed[offset : offset + limit]),
    )


def _key(part: StatePart, by: WasteGrouping) -> tuple:
    if by == "workflow":
        return part.workflow, part.user
    if by == "job":  # work with no job id stays apart by its owner
        return (*part.extra, "", "") if part.extra[0] else (0, part.workflow, part.user)
    return part.extra or (getattr(part, by),)


def _explained(
    connection: Connection, selection: Selection, period: Period, by: WasteGrouping, page: list[_Row]
) -> list[WasteRow]:
    owners = [row.largest_owner() for row in page]
    unused = {owner[0] for row, owner in zip(page, owners, strict=True) if is_mainly_unused(row.account)}
    ids = {row.key[0] for row in page} if by == "job" else None
    keys = most_unused_jobs(connection, selection, period, unused, max(JOBS_LOOKED_AT, len(ids or ())), ids)
    gpus: dict[tuple[str, str], list[JobGpu]] = defaultdict(list)
    for gpu in held_in(connection, period, keys):
        gpus[gpu.workflow, gpu.user].append(gpu)
    jobs = names_of_jobs(connection, {workflow for workflow, _ in owners}, ids) if ids else {}
    acted_on = {row.key for row in page if by == "workflow" and not is_sliver(row.account)}
    fixes = lasting_fixes(connection, selection, period, acted_on)
    answers = []
    for row, owner in zip(page, owners, strict=True):
        name = row.key[0]
        own = [part for part in row.parts if (part.workflow, part.user) == owner]
        unused_share = sum(part.unused_us for part in own) / sum(part.gpu_us for part in own)
        finding = main_cause(
            row.account, [gpu for gpu in gpus[owner] if by != "job" or gpu.job == name], unused_share
        )
        narrowed = replace(selection, workflow=owner[0], user=owner[1])
        if by == "job":
            narrowed = replace(narrowed, job=jobs[name].name if name in jobs else selection.job)
            name = jobs[name].alias or jobs[name].name if name in jobs else ""
        if by in ("workflow", "job") and is_sliver(row.account):
            cause = action = None
        else:
            cause, action = fixes.get(owner) or with_quiet_hours(connection, narrowed, period, finding)
            if by not in ("workflow", "job"):
                action = f"Start with {owner[0]}: {action[0].lower()}{action[1:]}"
        answers.append(
            WasteRow(
                **row.account.figures(),
                name=name or None,
                workflow=_sole(row.parts, "workflow"),
                user=_sole(row.parts, "user"),
                team=_sole(row.parts, "team"),
                cluster=_sole(row.parts, "cluster"),
                cause=cause,
                action=action,
                origins=sorted({part.origin for part in row.parts}),
            )
        )
    return answers


def _sole(parts: Iterable[StatePart], label: str) -> str | None:
    return sole_name({getattr(part, label) for part in parts})
