"""Applies an operator's rules, which rename workflows and map users to teams."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from .errors import BadInput
from .figures.prices import Exemption, Price
from .records import Owner
from .wire.batch import Name


class Rename(Struct, forbid_unknown_fields=True):
    match: Name  # A regular expression for the whole of a reported workflow's name
    # The name that it gets instead. It may use the groups, as `\1`
    workflow: Annotated[Name, Meta(min_length=1)]


class Rules(Struct, forbid_unknown_fields=True, dict=True):
    # New names for workflows. The first that matches wins
    rename: Annotated[list[Rename], Meta(max_length=500)] = []
    # Each user's team, which goes before the one that daemons report
    teams: Annotated[dict[Name, Name], Meta(max_length=200_000)] = {}
    # Each team's leads, who see its work on a private server
    leads: Annotated[dict[Name, list[Name]], Meta(max_length=20_000)] = {}
    # The unit of the prices, such as `USD` (null to name none)
    currency: Annotated[Name, Meta(min_length=1)] | None = None
    # What GPU hours cost. The most specific that has begun applies, and of those the latest
    price: Annotated[list[Price], Meta(max_length=1000)] = []
    exempt: Annotated[list[Exemption], Meta(max_length=1000)] = []  # Time that is not to be called waste

    def check(self) -> None:
        """Refuse a rename that is not valid, a repeated price, and an exemption that names nothing."""
        self._check_money()
        for number, rule in enumerate(self.rename, 1):
            try:
                re.compile(rule.match).sub(rule.workflow, "", count=-1)  # reads both, and matches nothing
            except (re.error, IndexError, OverflowError) as error:
                raise BadInput(
                    f"rename rule {number} ({rule.match!r}) is not valid ({error})",
                    "correct its match or workflow",
                ) from error

    def _check_money(self) -> None:
        seen: dict[tuple, int] = {}
        for number, price in enumerate(self.price, 1):
            first = seen.setdefault((price.model.upper(), price.cluster, price.since), number)
            if first != number:
                raise BadInput(
                    f"prices {first} and {number} are for the same model, cluster and date",
                    "remove one, or give the later one its `since`",
                )
        for number, each in enumerate(self.exempt, 1):
            if (each.workflow, each.user, each.team, each.job) == (None,) * 4:
                raise BadInput(f"exemption {number} names nothing", "give it a workflow, user, team or job")
            if each.job == "":
                raise BadInput(f"exemption {number} has an empty job", "give its id, or leave `job` out")

    def workflow(self, reported: str) -> str:
        """Return a reported workflow's name under the rules.

        The first rule that matches wins. Time that nobody holds keeps its empty name.
        """
        return self._renamed(reported) if reported and self.rename else reported

    @cached_property
    def _renamed(self) -> Callable[[str], str]:
        from .renaming import renamer_for  # late, since only a server with renames needs its engines

        return renamer_for(tuple((rule.match, rule.workflow) for rule in self.rename)).rename

    def team(self, user: str, reported: str) -> str:
        """Return the user's team under the rules, or else the reported one."""
        return self.teams.get(user, reported)

    def led_by(self, user: str) -> tuple[str, ...]:
        """List the teams that a user leads. Work that has no team has no lead."""
        return tuple(sorted(team for team, leads in self.leads.items() if team and user in leads))

    def apply(self, owner: Owner) -> Owner:
        """Return the owner with the workflow and team that the rules give it."""
        return replace(owner, workflow=self.workflow(owner.workflow), team=self.team(owner.user, owner.team))
