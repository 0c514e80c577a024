"""Lists the notices that a caller may read."""

from ...core.answers.notices import Notice, Notices
from ...core.times import to_datetime
from ...core.wire.access import Caller
from ..store.db.database import Connection
from ..store.notices.outbox import StoredNotice, newest


def list_notices(
    connection: Connection,
    caller: Caller,
    limit: int,
    offset: int,
    *,
    user: str | None = None,
    state: str | None = None,
) -> Notices:
    """List notices, newest first. Only an admin sees others', since they quote traces and name addresses."""
    if caller.role != "admin":
        if caller.role != "user" or not caller.subject or user not in (None, caller.subject):
            return Notices(0, [])
        user = caller.subject
    total, page = newest(connection, limit, offset, user=user, state=state)
    return Notices(total, list(map(as_notice, page)))


def as_notice(stored: StoredNotice) -> Notice:
    return Notice(
        id=stored.id,
        kind=stored.kind,
        state=stored.state,
        user=stored.user or None,
        team=stored.team or None,
        to=stored.recipient or None,
        subject=stored.subject,
        body=stored.body,
        created=to_datetime(stored.created),
        sent=to_datetime(stored.attempted) if stored.state == "sent" else None,
        attempts=stored.attempts,
        problem=stored.problem or None,
    )
