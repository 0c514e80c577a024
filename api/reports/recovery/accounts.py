"""Prices a period's GPU time, and sorts it into held, exempt and unallocated. Every figure of waste starts here."""

import copy
from collections.abc import Iterable, Sequence
from itertools import pairwise, starmap
from operator import add
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from ....core.figures.metrics import US_PER_HOUR
from ....core.figures.prices import Price, price_per_hour
from ....core.records import UNATTRIBUTED
from ....core.rules import Rules
from ....core.times import DAY, MINUTE
from ...store.columns.fetching import Ints
from ...store.columns.groups import Groups
from ...store.columns.reading import read_rows
from ...store.columns.rows import Rows
from ...store.db.budget import current_budget
from ...store.db.database import Connection
from ...store.rollups.periods import Period
from ...store.usage.jobs import JobNames, jobs_named
from ...store.usage.sums import Selection, within_data
from .exemptions import Exemptions, OwnerNames


class Account(Struct, gc=False):
    """Some GPU time. What is exempt counts as held, with its states, and none of it as recoverable."""

    gpu_us: int = 0
    working_us: int = 0
    unused_us: int = 0
    hung_us: int = 0
    underfed_us: int = 0
    spare_us: int = 0
    recoverable_us: int = 0
    priced_us: int = 0
    unpriced_recoverable_us: int = 0
    cost_us: float = 0.0  # price × GPU-microseconds
    recoverable_cost_us: float = 0.0
    judged_minutes: int = 0

    def __add__(self, other: "Account") -> "Account":
        *sums, _ = map(add, astuple(self), astuple(other))
        return Account(*sums, judged_minutes=max(self.judged_minutes, other.judged_minutes))

    @property
    def gpu_hours(self) -> float:
        return self.gpu_us / US_PER_HOUR

    @property
    def recoverable_gpu_hours(self) -> float:
        return self.recoverable_us / US_PER_HOUR

    @property
    def cost(self) -> float | None:
        return self.cost_us / US_PER_HOUR if self.priced_us else None

    @property
    def recoverable_cost(self) -> float | None:
        """The cost of the recoverable hours that have a price, or None if there are some and none has one."""
        unpriced = not self.priced_us or 0 < self.recoverable_us == self.unpriced_recoverable_us
        return None if unpriced else self.recoverable_cost_us / US_PER_HOUR

    def figures(self) -> dict[str, Any]:
        """Work out the fields of `Recoverable`."""
        known_us = self.working_us + self.unused_us + self.hung_us + self.underfed_us
        return {
            "gpu_hours": self.gpu_hours,
            "working_gpu_hours": self.working_us / US_PER_HOUR,
            "unused_gpu_hours": self.unused_us / US_PER_HOUR,
            "hung_gpu_hours": self.hung_us / US_PER_HOUR,
            "underfed_gpu_hours": self.underfed_us / US_PER_HOUR,
            "unknown_gpu_hours": (self.gpu_us - known_us) / US_PER_HOUR,
            "recoverable_gpu_hours": self.recoverable_gpu_hours,
            "estimated_gpu_hours": self.spare_us / US_PER_HOUR,
            "cost": self.cost,
            "recoverable_cost": self.recoverable_cost,
            "unpriced_gpu_hours": (self.gpu_us - self.priced_us) / US_PER_HOUR,
            "judged_step_s": self.judged_minutes * MINUTE or None,
        }


class Accounts(dict[str, Ints]):
    """Each field of `Account`, as an array over groups."""

    def listed(self, numbers: Sequence[int] | Ints | slice = slice(None)) -> list[Account]:
        columns = (self[name][numbers].tolist() for name in Account.__struct_fields__)
        return list(starmap(Account, zip(*columns, strict=True)))

    def whole(self) -> Account:
        sums = {name: column.sum().item() for name, column in self.items()}
        return Account(**sums | {"judged_minutes": self["judged_minutes"].max(initial=0).item()})


class Books:
    """All of a period's time, row by row, with its prices and exemptions.

    `cuts` are further moments that no row reaches over. The other options are those of `read_rows`.
    """

    def __init__(
        self,
        connection: Connection,
        rules: Rules,
        selection: Selection,
        period: Period,
        *,
        by_job: bool = False,
        step: int | None = None,
        cuts: Iterable[int] = (),
    ) -> None:
        assert DAY % (step or DAY) == 0, "a step must not reach over the start of a price"
        self.rules, self.selection, self.period = rules, selection, period
        exemptions = Exemptions(connection, rules, period, selection.user)
        jobs, label_sets = jobs_named(connection, exemptions.jobs)
        pieces = _pieces(connection, {*cuts, *(each.start for each in rules.price), *exemptions.days}, period)
        self.rows = rows = read_rows(
            connection, selection, pieces, by_job=by_job, step=step, by_job_in=label_sets
        )
        starts = np.array([piece.start for piece in pieces])
        piece = (
            starts[1:].searchsorted(rows["t"], "right") if len(pieces) > 1 else np.broadcast_to(0, len(rows))
        )
        self._per_hour = _prices(rows, rules.price, starts, piece) if rules.price else None
        # Each row has 0, or if it is exempt the place of its reason.
        self.reasons, self.reason = _exempt(rows, exemptions, jobs, starts, piece)
        # Idle time that nobody is known to hold is unallocated.
        self._all_us = rows["gpu_us"]
        self.unused_us, self.gpu_us = rows["unused_us"], self._all_us * rows.held
        if (unknown := rows.named("workflow", [UNATTRIBUTED.workflow])).any():
            self.gpu_us -= self.unused_us * unknown
            self.unused_us = self.unused_us * ~unknown

    @property
    def held(self) -> Ints:
        """Flags for the rows that have held time."""
        return self.gpu_us > 0

    def take(self, places: Ints) -> "Books":
        """Pick rows by their places, which rise."""
        part = copy.copy(self)
        for name in ("rows", "_per_hour", "reason", "unused_us", "gpu_us", "_all_us"):
            if (whole := getattr(self, name)) is not None:
                setattr(part, name, whole.take(places))
        return part

    def without_exemptions(self) -> "Books":
        other = copy.copy(self)
        other.reason = np.zeros_like(self.reason)
        return other

    def total(self) -> Account:
        """Add up all held time."""
        return self.accounts(self._all()).whole()

    def accounts(self, groups: Groups) -> Accounts:
        """Add up each group's held time."""
        groups, rows = groups.only(self.held), self.rows
        hung_us, spare_us = rows["hung_us"], rows["spare_us"]
        recoverable_us = self.unused_us + hung_us + spare_us
        exempt = np.flatnonzero(self.reason)
        recoverable_us[exempt] = 0
        sums = Accounts(
            gpu_us=groups.sum(self.gpu_us),
            working_us=groups.sum(*rows.pieces("working_us")),
            unused_us=groups.sum(self.unused_us),
            hung_us=groups.sum(hung_us),
            underfed_us=groups.sum(*rows.pieces("underfed_us")),
            spare_us=groups.sum(spare_us) - groups.take(exempt).sum(spare_us.take(exempt)),
            recoverable_us=groups.sum(recoverable_us),
            judged_minutes=groups.max(*rows.pieces("judged_minutes")),
        )
        unpriced_us, sums["cost_us"] = self._priced(groups, self.gpu_us, sums["gpu_us"])
        sums["priced_us"] = sums["gpu_us"] - unpriced_us
        sums["unpriced_recoverable_us"], sums["recoverable_cost_us"] = self._priced(
            groups, recoverable_us, sums["recoverable_us"]
        )
        return sums

    def by_names(self, *names: str) -> dict[tuple, Account]:
        """Add up the held time that is alike in these labels and keys, by their values."""
        groups = self.rows.group(*names)
        accounts = self.accounts(groups)
        numbers = np.flatnonzero(accounts["gpu_us"])
        if budget := current_budget():
            budget.check_rows(len(numbers))
        found = self.rows.records(groups.examples.take(numbers), *names)
        return dict(zip(found, accounts.listed(numbers), strict=True))

    def unallocated(self, groups: Groups | None = None) -> list[Account]:
        """Add up the time that nobody is known to hold, of each group or of all rows as one."""
        places = np.flatnonzero(self._all_us != self.gpu_us)
        part = self.take(places)
        free_us = part._all_us - part.gpu_us
        groups = groups.take(places) if groups else part._all()
        sums = groups.sum(free_us)
        figures = zip(*(each.tolist() for each in (sums, *part._priced(groups, free_us, sums))), strict=True)
        return [Account(gpu_us=us, priced_us=us - unpriced, cost_us=cost) for us, unpriced, cost in figures]

    def _all(self) -> Groups:
        return Groups(np.zeros(len(self.rows), np.intp), 1)

    def _priced(self, groups: Groups, us: Ints, sums: Ints) -> tuple[Ints, Ints]:
        """Give each group's part of some time that has no price, and the cost of the rest."""
        if self._per_hour is None:
            return sums, np.zeros(groups.count)
        costs, unpriced = self._per_hour * us, np.flatnonzero(np.isnan(self._per_hour))
        costs[unpriced] = 0
        return groups.take(unpriced).sum(us.take(unpriced)), groups.sum(costs)


def _pieces(connection: Connection, days: set[int], period: Period) -> list[Period]:
    """Cut a period on the days on which a price begins or an exemption begins or ends."""
    if not any(period.start < day < period.end for day in days):
        return [period]
    start, end = within_data(connection, period)
    return [
        Period(*ends) for ends in pairwise([start, *sorted(day for day in days if start < day < end), end])
    ]


def _prices(rows: Rows, prices: Sequence[Price], starts: Ints, piece: Ints) -> Ints:
    """Give each row's price for an hour, or NaN."""
    kinds = rows.group("model", "cluster")
    named = rows.records(kinds.examples, "model", "cluster")
    table = [
        [price_per_hour(prices, model, cluster, start) for model, cluster in named]
        for start in starts.tolist()
    ]
    return np.array(table, float).take(piece * kinds.count + kinds.of_rows)


def _exempt(
    rows: Rows, exemptions: Exemptions, jobs: dict[int, JobNames], starts: Ints, piece: Ints
) -> tuple[list[str], Ints]:
    """List the reasons for which rows are exempt, after an empty one, and give each row's place in that list."""
    numbers, reason = {"": 0}, np.zeros(len(rows), np.int32)
    flags = [rows.named(label, names) for label, names in exemptions.first_names.items()]
    if flags or jobs:
        places = np.flatnonzero(np.logical_or.reduce([*flags, rows.of_jobs(jobs)] if jobs else flags))
        rows, piece = rows.take(places), piece.take(places)
        alike = Groups.by(rows.group(*OwnerNames._fields).of_rows, rows["job"] * rows.of_jobs(jobs), piece)
        found = map(
            exemptions.covering,
            starmap(OwnerNames, rows.records(alike.examples, *OwnerNames._fields)),
            map(jobs.get, rows.values("job", alike.examples)),
            starts.take(piece.take(alike.examples)).tolist(),
        )
        own = [numbers.setdefault(each.reason if each else "", len(numbers)) for each in found]
        reason[places] = np.array(own, np.int32).take(alike.of_rows)
    return list(numbers), reason
