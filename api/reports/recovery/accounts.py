"""Prices a period's GPU time, and sorts it into held, exempt and unallocated. Every figure of waste starts here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from ....core.figures.metrics import US_PER_HOUR
from ....core.figures.prices import Exemption, price_per_hour
from ....core.records import UNATTRIBUTED
from ....core.rules import Rules
from ....core.times import MINUTE, parse_iso
from ...store.db.database import Connection
from ...store.notices.exemptions import read_exemptions
from ...store.rollups.periods import Period
from ...store.usage.states import JobNames, StatePart, jobs_named, state_parts
from ...store.usage.sums import Selection, within_data

_AMOUNTS = ("gpu_us", "working_us", "unused_us", "hung_us", "underfed_us", "spare_us")


class Entry(NamedTuple):
    """Some GPU time with its price. Time that nobody is known to hold has an empty workflow."""

    part: StatePart
    per_hour: float | None
    exemption: Exemption | None


class _Names(Protocol):
    @property
    def workflow(self) -> str: ...
    @property
    def user(self) -> str: ...
    @property
    def team(self) -> str: ...
    @property
    def cluster(self) -> str: ...


class Exemptions:
    """The rules' exemptions and the owners' own, so far as they reach into a period."""

    def __init__(self, connection: Connection, rules: Rules, period: Period, user: str | None = None) -> None:
        begun = [(0, each) for each in rules.exempt if each.end > period.start]
        for own in read_exemptions(connection, period.start, user):
            if (start := int(parse_iso(own.since.isoformat()))) < period.end:
                fields = ("reason", "until", "workflow", "user", "job", "cluster")
                begun.append((start, Exemption(**{name: getattr(own, name) for name in fields})))
        self.jobs = {each.job for _, each in begun if each.job}
        self.days = {day for start, each in begun for day in (start, each.end)}
        self._by_user: dict[str | None, list[tuple[int, int, Exemption]]] = defaultdict(list)
        for start, each in begun:
            self._by_user[each.user].append((start, each.end, each))

    def covering(self, owner: _Names, job: JobNames | None, moment: int) -> Exemption | None:
        """Find the exemption of an owner's time at a moment."""
        if not (self._by_user and owner.workflow):
            return None
        job_names = (job.name, job.alias, job.alias.partition("_")[0]) if job else ()
        names = {"workflow": owner.workflow, "user": owner.user, "team": owner.team, "cluster": owner.cluster}
        for user in (owner.user, None):
            for start, end, each in self._by_user.get(user, ()):
                if start <= moment < end and each.covers(**names, job_names=job_names):
                    return each
        return None


class Account:
    """Adds up entries."""

    __slots__ = (
        *_AMOUNTS,
        "cost_us",
        "judged_minutes",
        "priced_us",
        "recoverable_cost_us",
        "recoverable_us",
        "unpriced_recoverable_us",
    )

    def __init__(self) -> None:
        self.gpu_us = self.working_us = self.unused_us = self.hung_us = self.underfed_us = self.spare_us = 0
        self.priced_us = self.recoverable_us = self.unpriced_recoverable_us = self.judged_minutes = 0
        self.cost_us = self.recoverable_cost_us = 0.0  # price × GPU-microseconds

    def add(self, entry: Entry) -> None:
        """Add an entry. An exempt one counts as held, with its states, and none of it as recoverable."""
        part, per_hour, exemption = entry
        self.gpu_us += part.gpu_us
        self.working_us += part.working_us
        self.unused_us += part.unused_us
        self.hung_us += part.hung_us
        self.underfed_us += part.underfed_us
        self.judged_minutes = max(self.judged_minutes, part.judged_minutes or 0)
        recoverable_us = 0
        if not exemption:
            self.spare_us += part.spare_us
            self.recoverable_us += (recoverable_us := part.unused_us + part.hung_us + part.spare_us)
        if per_hour is None:
            self.unpriced_recoverable_us += recoverable_us
        else:
            self.priced_us += part.gpu_us
            self.cost_us += per_hour * part.gpu_us
            self.recoverable_cost_us += per_hour * recoverable_us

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


def entries(
    connection: Connection,
    rules: Rules,
    selection: Selection,
    period: Period,
    keys: Sequence[str] = (),
    *,
    step: int | None = None,
) -> Iterator[Entry]:
    """Yield all of a period's time, split by `keys` too, whose values are each part's `extra`."""
    exemptions = Exemptions(connection, rules, period, selection.user)
    exempt_jobs = jobs_named(connection, exemptions.jobs)
    for piece in _pieces(connection, {each.start for each in rules.price} | exemptions.days, period):
        price = cache(lambda model, cluster, at=piece.start: price_per_hour(rules.price, model, cluster, at))
        parts = state_parts(connection, selection, piece, keys, step=step)
        of_jobs = (
            state_parts(connection, selection, piece, [*keys, "job"], step=step, job_ids=sorted(exempt_jobs))
            if exempt_jobs
            else []
        )
        for part, job in _with_jobs_apart(parts, of_jobs, exempt_jobs):
            per_hour = price(part.model, part.cluster)
            if part.workflow == UNATTRIBUTED.workflow and part.unused_us:
                idle = dict.fromkeys(_AMOUNTS, 0) | {"gpu_us": part.unused_us, "unused_us": part.unused_us}
                yield Entry(part._replace(workflow="", **idle), per_hour, None)
                part = part._replace(gpu_us=part.gpu_us - part.unused_us, unused_us=0)
            if part.gpu_us:
                yield Entry(part, per_hour, exemptions.covering(part, job, piece.start))


def _pieces(connection: Connection, days: set[int], period: Period) -> list[Period]:
    """Cut a period on the days on which a price begins or an exemption begins or ends."""
    if not any(period.start < day < period.end for day in days):
        return [period]
    start, end = within_data(connection, period)
    return [
        Period(*ends) for ends in pairwise([start, *sorted(day for day in days if start < day < end), end])
    ]


def _with_jobs_apart(
    parts: list[StatePart], of_jobs: list[StatePart], names: dict[int, JobNames]
) -> list[tuple[StatePart, JobNames | None]]:
    """Take some jobs' parts, whose last extra key is the job, out of the parts that hold them."""
    if not of_jobs:
        return [(part, None) for part in parts]

    def key(part: StatePart) -> tuple:
        return part.workflow, part.user, part.team, part.model, part.cluster, part.origin, part.extra

    rest, apart = {key(part): part for part in parts}, []
    for of_job in of_jobs:
        part = of_job._replace(extra=of_job.extra[:-1])
        apart.append((part, names[of_job.extra[-1]]))
        if whole := rest.get(key(part)):
            # A batch that lands between the two queries must not make anything negative.
            left = {name: max(0, getattr(whole, name) - getattr(part, name)) for name in _AMOUNTS}
            rest[key(part)] = whole._replace(**left)
    return [*((part, None) for part in rest.values()), *apart]
