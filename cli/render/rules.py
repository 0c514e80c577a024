"""Prints the operator's rules."""

from msgspec.structs import asdict

from ...core import display
from ...core.figures.prices import Exemption
from ...core.rules import Rules
from .terminal import print_table, say


def print_rules(rules: Rules) -> None:
    """Print the renames and the users' teams, and any prices and exemptions."""
    print_table(["WORKFLOWS MATCHING", "ARE NAMED"], ([rule.match, rule.workflow] for rule in rules.rename))
    say()
    print_table(["USER", "TEAM"], sorted(rules.teams.items()))
    if rules.leads:
        say()
        print_table(
            ["TEAM", "LED BY"], ([team, ", ".join(leads)] for team, leads in sorted(rules.leads.items()))
        )
    if rules.price:
        say()
        prices = (
            [
                each.model or "any",
                each.cluster or "any",
                str(each.since or display.DASH),
                f"{each.per_hour:g}",
            ]
            for each in rules.price
        )
        print_table(["MODEL", "CLUSTER", "SINCE", f">{rules.currency or 'PRICE'} AN HOUR"], prices)
    if rules.exempt:
        say()
        print_table(
            ["EXEMPT", "UNTIL", "REASON"], ([_names(e), str(e.until), e.reason] for e in rules.exempt)
        )


def _names(exemption: Exemption) -> str:
    given = asdict(exemption).items()
    return ", ".join(
        f"{key} {name}" for key, name in given if name is not None and key not in ("reason", "until")
    )


def print_rules_applied(rules: Rules) -> None:
    """Print how many rules are now in force."""
    say(
        f"The rules now apply to all history. Renames: {len(rules.rename)}. Users with a team: {len(rules.teams)}. "
        f"Prices: {len(rules.price)}. Exemptions: {len(rules.exempt)}."
    )
