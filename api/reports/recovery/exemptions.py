"""Says which time is exempt from being called waste, by the rules or by its owner."""

from collections import defaultdict
from typing import NamedTuple, Protocol

from ....core.figures.prices import Exemption
from ....core.rules import Rules
from ....core.times import parse_iso
from ...store.db.database import Connection
from ...store.notices.exemptions import read_exemptions
from ...store.rollups.periods import Period
from ...store.usage.jobs import JobNames


class _Names(Protocol):
    @property
    def workflow(self) -> str: ...
    @property
    def user(self) -> str: ...
    @property
    def team(self) -> str: ...
    @property
    def cluster(self) -> str: ...


class OwnerNames(NamedTuple):
    workflow: str
    user: str
    team: str
    cluster: str


class Exemptions:
    """The rules' exemptions and the owners' own, so far as they reach into a period."""

    def __init__(self, connection: Connection, rules: Rules, period: Period, user: str | None = None) -> None:
        begun = [(0, each) for each in rules.exempt if each.end > period.start]
        for own in read_exemptions(connection, period.start, user):
            if (start := int(parse_iso(own.since.isoformat()))) < period.end:
                fields = ("reason", "until", "workflow", "user", "job", "cluster")
                begun.append((start, Exemption(**{name: getattr(own, name) for name in fields})))
        self.jobs = {each.job for _, each in begun if each.job}
        # Each exemption that is not a job's is filed under the first name that it gives, to rule most time out quickly.
        self.first_names: dict[str, set[str]] = defaultdict(set)
        for each in (each for _, each in begun if each.job is None):
            label = next(label for label in OwnerNames._fields if getattr(each, label) is not None)
            self.first_names[label].add(getattr(each, label))
        self.days = {day for start, each in begun for day in (start, each.end)}
        self._by_user: dict[str | None, list[tuple[int, int, Exemption]]] = defaultdict(list)
        for start, each in begun:
            self._by_user[each.user].append((start, each.end, each))

    def covering(self, owner: _Names, job: JobNames | None, moment: int) -> Exemption | None:
        """Find the exemption of an owner's time at a moment."""
        may_be = job or any(getattr(owner, label) in names for label, names in self.first_names.items())
        if not (may_be and owner.workflow):
            return None
        job_names = (job.name, job.alias, job.alias.partition("_")[0]) if job else ()
        names = {"workflow": owner.workflow, "user": owner.user, "team": owner.team, "cluster": owner.cluster}
        for user in (owner.user, None):
            for start, end, each in self._by_user.get(user, ()):
                if start <= moment < end and each.covers(**names, job_names=job_names):
                    return each
        return None
