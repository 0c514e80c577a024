"""Tokens, sessions and roles, as the API speaks of them."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .batch import Name

Role = Literal["admin", "user", "viewer", "host", "join"]
SignInMethod = Literal["token", "link", "openid"]
JOIN_PREFIX = "ww_join_"
USER_PREFIX = "ww_user_"


class Caller(Struct, frozen=True):
    name: str  # The name of the token, or of the person who signed in
    role: Role  # What it may do. An `admin` may do everything
    subject: str = ""  # A person's Unix name, or the host of a `host` token (empty for other roles)
    private: bool = False  # Whether other users' rows are hidden from this caller
    leads: tuple[str, ...] = ()  # If so, the teams whose rows are not

    @property
    def scope(self) -> str:
        """Say what this caller's figures cover, unless that is everything."""
        teams = "".join(f" and team {team}'s" for team in self.leads)
        return f"This server is private: you see only your own work{teams}." if self.private else ""


class TokenRequest(Struct, forbid_unknown_fields=True):
    role: Role  # As in Caller
    name: Name = ""  # A label by which to know and revoke it
    # The Unix name for a `user` token, or the host for a `host` token. Other roles take none
    subject: Name = ""
    expires: Name = ""  # A time from now such as `90d`, or a date or time (empty for never)


class Token(Struct, kw_only=True):
    id: str  # The id by which to revoke it, which is no secret
    name: str  # As in TokenRequest
    role: Role  # As in Caller
    subject: str | None  # The user or host that it speaks for (null if none)
    created: datetime  # When it was made
    revoked: datetime | None  # When it was revoked (null if it has not been)
    expires: datetime | None = None  # When it stops working (null for never)


class NewToken(Token, kw_only=True):
    token: str  # The secret to send as a bearer token. No other answer has it


class Tokens(Struct):
    total: int  # As in Ranking
    rows: list[Token]  # A page of tokens, oldest first, with hosts' last


class Session(Struct, kw_only=True):
    id: str  # The id by which to end it, which is no secret
    name: str  # As in Caller
    role: Role  # As in Caller
    subject: str | None  # As in Token
    method: SignInMethod | None  # How it was signed in (null for a session of release 0.1.0)
    address: str | None  # The network address that it was signed in from (null if unknown)
    created: datetime  # When it began
    expires: datetime  # When it ends


class Sessions(Struct):
    total: int  # As in Ranking
    rows: list[Session]  # A page of sessions, or those that were ended


class SignInLink(Struct):
    path: str  # What follows the server's URL. It works once
    lasts_s: int  # Seconds for which it can be used


class Enrolment(Struct, forbid_unknown_fields=True):
    """The host makes its own secret, so that asking again after a lost answer is harmless."""

    host: Annotated[Name, Meta(min_length=1)]  # The name that the host reports under
    # The secret that it will send as its bearer token
    token: Annotated[str, Meta(pattern=r"^ww_host_[A-Za-z0-9_-]{43}$")]


class ServerInfo(Struct):
    version: str  # The server's release
    batch_format: int  # The newest format of batch that it reads
    time: float  # Its clock, in Unix seconds
    caller: Caller  # Whom it takes the caller for
