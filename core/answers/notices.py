"""What the API says about notices and owners' exemptions. docs/notices.md describes them."""

from datetime import date, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..wire.batch import Name

NoticeKind = Literal["now", "weekly", "summary", "warning", "stop"]
NoticeState = Literal["due", "pending", "sending", "sent", "failed", "withdrawn", "unconfirmed"]


class Notice(Struct, kw_only=True):
    id: str | None  # The notice's id (null in a dry run)
    # `now` is of a job with idle GPUs, `weekly` an owner's digest and `summary` the operator's. A `warning` comes
    # before a `stop`
    kind: NoticeKind
    state: NoticeState  # How far it got. docs/notices.md explains each
    user: str | None  # The user whom it is for (null for a team or the operator)
    team: str | None  # The owner's team (null if there is none, and for the operator)
    to: str | None  # The mail address, or else the service's name, never its URL (null if there is none)
    subject: str  # Its subject line
    body: str  # Its text
    created: datetime  # When it was drafted
    sent: datetime | None  # When the service accepted it (null until then)
    attempts: int  # How often sending it was tried
    problem: str | None  # Why it has not gone (null if nothing is wrong)

    @property
    def owner(self) -> str:
        return self.user or (f"team {self.team}" if self.team else "the operator")


class Notices(Struct):
    total: int  # As in Ranking
    rows: list[Notice]  # A page of notices, newest first


class NotifyRequest(Struct, forbid_unknown_fields=True):
    dry_run: bool = False  # Only say what is due, and send nothing


class Round(Struct, kw_only=True):
    """The notices that one call dealt with, or would."""

    dry_run: bool  # Whether nothing was to be sent
    more: bool  # Whether it ran out of time, so that the next call goes on
    rows: list[Notice]  # The notices


class ExemptionRequest(Struct, forbid_unknown_fields=True, kw_only=True):
    reason: Annotated[Name, Meta(min_length=1)]  # Why the GPUs are meant to be idle
    # The last day in UTC, or a time from now such as `3d`. The setting `owner_exempt_days` limits it
    until: Annotated[str, Meta(max_length=64)]
    workflow: Name | None = None  # The workflow to exempt. Give either this or `job`
    job: Name | None = None  # The job to exempt, by its id, its alias or its array's id
    cluster: Name | None = None  # Only on this cluster (null for every one)
    # Whose work it is. Only an admin may name another (null for the caller, or whoever ran it)
    user: Name | None = None


class OwnerExemption(Struct, kw_only=True):
    id: str  # The id by which to remove it
    user: str  # Whose work it covers
    workflow: str | None  # The workflow that it covers (null if it is of a job)
    job: str | None  # The job that it covers (null if it is of a workflow)
    cluster: str | None  # As in ExemptionRequest
    reason: str  # As in ExemptionRequest
    since: date  # The first day, in UTC: a week before it was first set
    until: date  # The last day, in UTC
    set_by: str  # The name of the caller who set it

    @property
    def work(self) -> str:
        work = f"job {self.job}" if self.job else f"workflow {self.workflow}"
        return f"{work} on {self.cluster}" if self.cluster else work


class OwnerExemptions(Struct):
    rows: list[OwnerExemption]  # Those that have not ended
