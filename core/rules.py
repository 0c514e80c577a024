"""Applies an operator's rules, which rename workflows and map users to teams."""

import re
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from .errors import BadInput
from .records import Owner
from .text import clean_name
from .wire.batch import Name


class Rename(Struct, forbid_unknown_fields=True):
    match: Name  # a regular expression for the whole name
    workflow: Annotated[Name, Meta(min_length=1)]  # may use the groups: \1


class Rules(Struct, forbid_unknown_fields=True):
    rename: Annotated[list[Rename], Meta(max_length=500)] = []
    teams: Annotated[dict[Name, Name], Meta(max_length=200_000)] = {}

    def check(self) -> None:
        """Refuse a rename whose pattern or replacement is not valid."""
        for number, rule in enumerate(self.rename, 1):
            try:
                re.sub(rule.match, rule.workflow, "")
            except (re.error, IndexError, OverflowError) as error:
                raise BadInput(
                    f"rename rule {number} ({rule.match!r}) is not valid ({error})",
                    "correct its match or workflow",
                ) from error

    def workflow(self, reported: str) -> str:
        """Return a reported workflow's name under the rules.

        The first rule that matches wins. Time that nobody holds keeps its empty name.
        """
        for rule in self.rename if reported else ():
            if found := re.fullmatch(rule.match, reported):
                return clean_name(found.expand(rule.workflow)) or reported
        return reported

    def team(self, user: str, reported: str) -> str:
        """Return the user's team under the rules, or else the reported one."""
        return self.teams.get(user, reported)

    def apply(self, owner: Owner) -> Owner:
        """Return the owner with the workflow and team that the rules give it."""
        return replace(owner, workflow=self.workflow(owner.workflow), team=self.team(owner.user, owner.team))
