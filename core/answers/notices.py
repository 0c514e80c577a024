"""What the API says about notices and owners' exemptions. docs/notices.md describes them."""

from datetime import date, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..wire.batch import Name

NoticeKind = Literal["now", "weekly", "summary", "warning", "stop"]
NoticeState = Literal["due", "pending", "sending", "sent", "failed", "withdrawn", "unconfirmed"]


class Notice(Struct, kw_only=True):
    id: str | None  # null in a dry run
    kind: NoticeKind
    state: NoticeState
    # The owner. The operator's summary has neither.
    user: str | None
    team: str | None
    to: str | None  # the mail address, or else the service's name; never its URL
    subject: str
    body: str
    created: datetime
    sent: datetime | None
    attempts: int
    problem: str | None

    @property
    def owner(self) -> str:
        return self.user or (f"team {self.team}" if self.team else "the operator")


class Notices(Struct):
    total: int
    rows: list[Notice]


class NotifyRequest(Struct, forbid_unknown_fields=True):
    dry_run: bool = False


class Round(Struct, kw_only=True):
    """The notices that one call dealt with, or would."""

    dry_run: bool
    more: bool  # it ran out of time, and the next call goes on
    rows: list[Notice]


class ExemptionRequest(Struct, forbid_unknown_fields=True, kw_only=True):
    reason: Annotated[Name, Meta(min_length=1)]
    until: Annotated[str, Meta(max_length=64)]  # the last day in UTC, or a time from now such as `3d`
    workflow: Name | None = None
    job: Name | None = None
    cluster: Name | None = None
    user: Name | None = None  # only an admin names one


class OwnerExemption(Struct, kw_only=True):
    id: str
    user: str
    workflow: str | None
    job: str | None
    cluster: str | None
    reason: str
    since: date
    until: date  # the last day, in UTC
    set_by: str

    @property
    def work(self) -> str:
        work = f"job {self.job}" if self.job else f"workflow {self.workflow}"
        return f"{work} on {self.cluster}" if self.cluster else work


class OwnerExemptions(Struct):
    rows: list[OwnerExemption]
