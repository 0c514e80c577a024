"""Prints tokens, rules and the result of copying a store."""

from ...core import display
from ...core.rules import Rules
from ...core.wire.access import NewToken, Token, Tokens
from .terminal import print_table, say, say_if_more, warn


def print_new_token(token: NewToken) -> None:
    """Print a new token's secret, alone on standard output so that a script can take it."""
    warn(f"Created the {token.role} token {token.id}. It cannot be shown again.")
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
            display.moment(t.revoked),
        ]
        for t in tokens.rows
    )
    print_table(["ID", "NAME", "ROLE", "FOR", "CREATED", "REVOKED"], cells)
    say_if_more(tokens.rows, offset, tokens.total)


def print_revoked(revoked: Token) -> None:
    """Print which token was revoked."""
    say(f"Revoked the {revoked.role} token {revoked.id} ({revoked.name}).")


def print_rules(rules: Rules) -> None:
    """Print the renames and the users' teams."""
    print_table(["WORKFLOWS MATCHING", "ARE NAMED"], ([rule.match, rule.workflow] for rule in rules.rename))
    say()
    print_table(["USER", "TEAM"], sorted(rules.teams.items()))


def print_rules_applied(rules: Rules) -> None:
    """Print how many rules are now in force."""
    say(
        f"The rules now apply to all history. Renames: {len(rules.rename)}. Users with a team: {len(rules.teams)}."
    )


def print_copied(count: int, url: str) -> None:
    """Print how many rows were copied, and how to serve them."""
    say(f"Copied {count:,} rows to {url}. Serve them with `warpwatch serve --database URL`.")
