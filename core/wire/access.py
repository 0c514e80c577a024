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
    name: str
    role: Role
    subject: str = ""  # a person's Unix name, or the host of a `host` token
    private: bool = False  # whether other users' rows are hidden from this caller
    leads: tuple[str, ...] = ()  # if so, the teams whose rows are not

    @property
    def scope(self) -> str:
        """Say what this caller's figures cover, unless that is everything."""
        teams = "".join(f" and team {team}'s" for team in self.leads)
        return f"This server is private: you see only your own work{teams}." if self.private else ""


class TokenRequest(Struct, forbid_unknown_fields=True):
    role: Role
    name: Name = ""
    subject: Name = ""
    expires: Name = ""  # a time from now (90d), or a date or time; by default never


class Token(Struct, kw_only=True):
    id: str
    name: str
    role: Role
    subject: str | None
    created: datetime
    revoked: datetime | None
    expires: datetime | None = None


class NewToken(Token, kw_only=True):
    token: str


class Tokens(Struct):
    total: int
    rows: list[Token]


class Session(Struct, kw_only=True):
    id: str
    name: str
    role: Role
    subject: str | None
    method: SignInMethod | None  # this and the address are unknown for a session of release 0.1.0
    address: str | None
    created: datetime
    expires: datetime


class Sessions(Struct):
    total: int
    rows: list[Session]


class SignInLink(Struct):
    path: str  # which follows the server's URL
    lasts_s: int


class Enrolment(Struct, forbid_unknown_fields=True):
    """The host makes its own secret, so that asking again after a lost answer is harmless."""

    host: Annotated[Name, Meta(min_length=1)]
    token: Annotated[str, Meta(pattern=r"^ww_host_[A-Za-z0-9_-]{43}$")]


class ServerInfo(Struct):
    version: str
    batch_format: int
    time: float
    caller: Caller
