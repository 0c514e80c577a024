"""Prints the operator's rules."""

from collections.abc import Sequence

from msgspec.structs import asdict

from ...core import display
from ...core.answers.usage import Ranking
from ...core.figures.gpu_models import names_model
from ...core.figures.prices import Exemption
from ...core.rules import Rules
from .terminal import print_table, say


def print_rules(rules: Rules) -> None:
    """Print a table for each kind of rule that is in use."""
    prices = [
        [each.model or "any", each.cluster or "any", str(each.since or display.DASH), f"{each.per_hour:g}"]
        for each in rules.price
    ]
    tables: list[tuple[list[str], Sequence[Sequence[str]]]] = [
        (["WORKFLOWS MATCHING", "ARE NAMED"], [[rule.match, rule.workflow] for rule in rules.rename]),
        (["USER", "TEAM"], sorted(rules.teams.items())),
        (["TEAM", "LED BY"], [[team, ", ".join(leads)] for team, leads in sorted(rules.leads.items())]),
        (["MODEL", "CLUSTER", "SINCE", f">{rules.currency or 'PRICE'} AN HOUR"], prices),
        (["EXEMPT", "UNTIL", "REASON"], [[_names(e), str(e.until), e.reason] for e in rules.exempt]),
    ]
    filled = [(headers, rows) for headers, rows in tables if rows]
    if not filled:
        say("There are no rules. `warpwatch rules set --help` shows how to give some.")
    for number, (headers, rows) in enumerate(filled):
        if number:
            say()
        print_table(headers, rows)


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


def print_unpriced(rules: Rules, by_model: Ranking) -> None:
    """Name the fleet's GPU models that no price fits, since a mistyped one would only lower the costs."""
    for model in (row.name or "" for row in by_model.rows):
        if not any(names_model(price.model, model) for price in rules.price):
            say(f"No price fits {model or 'GPUs of unknown model'}.")
