"""Prints tokens, sessions, rules and the result of copying a store."""

from collections.abc import Sequence

from msgspec.structs import asdict

from ...core import display
from ...core.answers.usage import Ranking
from ...core.figures.gpu_models import names_model
from ...core.figures.prices import Exemption
from ...core.rules import Rules
from ...core.wire.access import NewToken, Sessions, SignInLink, Token, Tokens
from .terminal import print_table, say, say_if_more, warn


def print_new_token(token: NewToken) -> None:
    """Print a new token's secret, alone on standard output so that a script can take it."""
    until = f", which expires {display.moment(token.expires)}" if token.expires else ""
    warn(f"Created the {token.role} token {token.id}{until}. It cannot be shown again.")
    say(token.token)


def print_tokens(tokens: Tokens, offset: int) -> None:
    """Print one page of tokens."""
    cells = (
        [
            t.id,
            t.name,
            t.role,
            t.subject or display.DASH,
            display.moment(t.created),
            display.moment(t.expires),
            display.moment(t.revoked),
        ]
        for t in tokens.rows
    )
    print_table(["ID", "NAME", "ROLE", "FOR", "CREATED", "EXPIRES", "REVOKED"], cells)
    say_if_more(tokens.rows, offset, tokens.total)


def print_revoked(revoked: Token) -> None:
    """Print which token was revoked."""
    say(f"Revoked the {revoked.role} token {revoked.id} ({revoked.name}).")


def print_link(server_url: str, link: SignInLink) -> None:
    """Print a sign-in link, alone on standard output."""
    warn(f"This link signs one browser in, within {link.lasts_s // 60} minutes.")
    say(server_url + link.path)


def print_sessions(sessions: Sessions, offset: int) -> None:
    """Print one page of sessions."""
    cells = (
        [
            *(text or display.DASH for text in (s.id, s.name, s.role, s.subject, s.method, s.address)),
            *map(display.moment, (s.created, s.expires)),
        ]
        for s in sessions.rows
    )
    print_table(["ID", "NAME", "ROLE", "FOR", "BY", "FROM", "BEGAN", "EXPIRES"], cells)
    say_if_more(sessions.rows, offset, sessions.total)


def print_ended(ended: Sessions) -> None:
    """Print how many sessions were ended."""
    say(f"Sessions ended: {ended.total:,}.")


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


def print_copied(count: int, url: str) -> None:
    """Print how many rows were copied, and how to serve them."""
    say(f"Copied {count:,} rows to {url}. Serve them with `warpwatch serve --database URL`.")
