"""Prints tokens, sessions, rules and the result of copying a store."""

from ...core import display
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


def print_copied(count: int, url: str) -> None:
    """Print how many rows were copied, and how to serve them."""
    say(f"Copied {count:,} rows to {url}. Serve them with `warpwatch serve --database URL`.")
