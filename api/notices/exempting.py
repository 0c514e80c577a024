"""Lets owners exempt their own jobs and workflows, within the operator's limit."""

import secrets
import time
from datetime import date, timedelta

from ...core.answers.notices import ExemptionRequest, OwnerExemption, OwnerExemptions
from ...core.errors import BadInput, Forbidden, NotFound
from ...core.settings import Settings
from ...core.text import printable
from ...core.times import DAY, is_duration, parse_duration, to_datetime
from ...core.wire.access import Caller
from ..reports.periods import parse_moment
from ..store.db.database import Connection
from ..store.notices.exemptions import add_exemption, lock_exemptions, read_exemptions, remove_exemption
from ..store.traces.targets import live_jobs
from ..store.usage.jobs import sightings
from ..store.usage.sums import Selection

MOST_PER_USER = 50
REACHES_BACK = timedelta(days=7)  # over the next digest's week, but not over months that were reported


def list_exemptions(connection: Connection, caller: Caller) -> OwnerExemptions:
    """List the caller's exemptions that have not ended, or for an admin, every owner's."""
    if caller.role not in ("admin", "user"):
        return OwnerExemptions([])
    user = None if caller.role == "admin" else caller.subject
    return OwnerExemptions(read_exemptions(connection, int(time.time()), user))


def set_exemption(
    connection: Connection, settings: Settings, caller: Caller, wanted: ExemptionRequest
) -> OwnerExemption:
    """Exempt a job or a workflow of one user. It replaces that user's exemption of the same work."""
    if not settings.owner_exempt_days:
        raise Forbidden("owners may not set exemptions here", "ask the operator to add one to the rules")
    if bool(wanted.job) == bool(wanted.workflow):
        raise BadInput("say what to exempt", "give either a job or a workflow")
    if not wanted.reason.strip():
        raise BadInput("the reason is empty", "say why the GPUs are meant to be idle")
    now = int(time.time())
    today, until = to_datetime(now).date(), _last_day(wanted.until, now, settings.owner_exempt_days)
    work = wanted.workflow or None, wanted.job or None, wanted.cluster or None
    user = _owner(connection, caller, wanted)
    lock_exemptions(connection, user)
    own = read_exemptions(connection, now, user)
    same = [each for each in own if (each.workflow, each.job, each.cluster) == work]
    if len(own) - len(same) >= MOST_PER_USER:
        raise BadInput(f"{user} has {MOST_PER_USER} exemptions already", "remove one, or exempt the workflow")
    for each in same:
        remove_exemption(connection, each.id)
    exemption = OwnerExemption(
        id=secrets.token_hex(4),
        user=user,
        workflow=work[0],
        job=work[1],
        cluster=work[2],
        reason=printable(wanted.reason.strip()),
        since=min([today - REACHES_BACK, *(each.since for each in same)]),
        until=until,
        set_by=caller.name,
    )
    add_exemption(connection, exemption)
    return exemption


def withdraw_exemption(connection: Connection, caller: Caller, id_: str) -> OwnerExemption:
    """Remove an exemption, so that its hours count again."""
    for each in list_exemptions(connection, caller).rows:
        if each.id == id_:
            remove_exemption(connection, id_)
            return each
    raise NotFound(f"there is no exemption {id_!r} of yours", "`warpwatch exempt list` shows them")


def _last_day(text: str, now: int, most_days: int) -> date:
    moment = now + parse_duration(text) if is_duration(text) else parse_moment(text, now)
    today = now // DAY
    if moment // DAY < today:
        raise BadInput(f"{text!r} is in the past", "give the last day, or a time from now such as 3d")
    if moment // DAY > today + most_days:
        raise BadInput(
            f"an owner's exemption may last {most_days} days, until {to_datetime(now + most_days * DAY).date()}",
            "choose an earlier end, or ask the operator for a longer one",
        )
    return to_datetime(moment).date()


def _owner(connection: Connection, caller: Caller, wanted: ExemptionRequest) -> str:
    """Find the user whose work is meant, which only for an admin can be someone else."""
    user = wanted.user or None
    if caller.role != "admin":
        if user not in (None, caller.subject):
            raise Forbidden("only an admin may exempt another user's work")
        user = caller.subject
    work = Selection(
        user=user, workflow=wanted.workflow or None, job=wanted.job or None, cluster=wanted.cluster or None
    )
    users = {each.user for each in sightings(connection, work, limit=1000)}
    users = (users or {each.owner.user for each in live_jobs(connection, work)}) - {""}
    named = f"job {wanted.job!r}" if wanted.job else f"workflow {wanted.workflow!r}"
    if not users:
        raise NotFound(
            f"{user} has no {named}" if user else f"no user has a {named}",
            "`warpwatch jobs` lists jobs and their workflows",
        )
    if len(users) > 1:
        raise BadInput(f"several users have a {named}", "name the user")
    return users.pop()
