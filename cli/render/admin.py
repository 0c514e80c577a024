"""Prints tokens, rules and the result of copying a store."""

from ...core import display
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


def print_copied(count: int, url: str) -> None:
    """Print how many rows were copied, and how to serve them."""
    say(f"Copied {count:,} rows to {url}. Serve them with `warpwatch serve --database URL`.")
