"""Keeps notices until they have gone, and remembers what they were about, so that each goes once."""

import secrets
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from ....core.answers.notices import NoticeKind, NoticeState
from ....core.times import DAY, HOUR, MINUTE, WEEK
from ..db.database import lock
from ..db.upsert import upsert
from .tables import notice_topics, notices

# These are true only for the moment, so they are drafted afresh before every attempt.
PERISHABLE: tuple[NoticeKind, ...] = ("now", "warning", "stop")
TOPIC_KEPT_S = 8 * WEEK
NOTICE_KEPT_S = 400 * DAY
SENDING_S = 10 * MINUTE  # longer than any attempt takes


class Details(Struct, omit_defaults=True):
    workflows: list[str] = []  # that the owner is asked to act on
    deadline: int = 0  # the time that a warning names
    cluster: str = ""  # of a job to stop
    argument: str = ""  # its id, as the command takes it


class Draft(Struct, kw_only=True):
    """A notice that is due. No topic is ever in two notices."""

    kind: NoticeKind
    user: str = ""
    team: str = ""
    subject: str
    body: str
    topics: list[str]
    topics_last_s: int = TOPIC_KEPT_S
    details: Details = msgspec.field(default_factory=Details)
    recipient: str = ""
    problem: str = ""  # why it cannot be sent at all


class StoredNotice(NamedTuple):
    id: str
    kind: NoticeKind
    state: NoticeState
    user: str
    team: str
    recipient: str
    subject: str
    body: str
    problem: str
    details: Details
    created: int
    attempts: int
    attempted: int
    due: int


class Filed(NamedTuple):
    """The notice that was filed about a topic: what became of it, and when."""

    state: NoticeState
    attempted: int
    deadline: int


def owner_of(user: str, team: str) -> tuple[str, str]:
    """Give the user, or for work that has none, the team."""
    return user, "" if user else team


def lock_outbox(connection: sa.Connection) -> None:
    lock(connection, ["notices"])


def filed_topics(connection: sa.Connection, now: int) -> dict[str, Filed]:
    """Read the topics that need no new draft."""
    details = sa.case((notices.c.kind == "warning", notices.c.details), else_="{}")
    query = sa.select(notice_topics.c.topic, notices.c.state, notices.c.attempted, details)
    query = query.join_from(notice_topics, notices, notice_topics.c.notice == notices.c.id)
    return {
        topic: Filed(state, attempted, _details(text).deadline)
        for topic, state, attempted, text in connection.execute(
            query.where(notice_topics.c.expires > now, ~_is_redrafted())
        )
    }


def file_drafts(connection: sa.Connection, drafts: Sequence[Draft], now: int) -> list[str]:
    """Put drafts in the outbox, in place of its perishable notices, and return their ids."""
    lock_outbox(connection)
    _tidy(connection, now)
    waiting = {_slot(each): each.id for each in _read(connection, _is_redrafted())}
    connection.execute(notice_topics.delete().where(notice_topics.c.notice.in_(waiting.values())))
    taken = set(connection.scalars(sa.select(notice_topics.c.topic))) if drafts else set()
    filed = []
    for draft in drafts:
        if not taken.isdisjoint(draft.topics):  # another server was first
            continue
        taken.update(draft.topics)
        names = ("kind", "user", "team", "recipient", "subject", "body")
        values = {name: getattr(draft, name) for name in names}
        values["details"] = msgspec.json.encode(draft.details).decode()
        if draft.problem:
            values |= {"state": "failed", "problem": draft.problem}
        if id_ := waiting.pop(_slot(draft), None):
            connection.execute(notices.update().where(notices.c.id == id_).values(values))
        else:
            id_ = secrets.token_hex(6)
            fresh = {"id": id_, "state": "pending", "problem": "", "created": now, "due": now}
            connection.execute(notices.insert().values(fresh | values | {"attempts": 0, "attempted": 0}))
        upsert(connection, notice_topics, {(topic, id_, now + draft.topics_last_s) for topic in draft.topics})
        filed.append(id_)
    connection.execute(notices.update().where(notices.c.id.in_(waiting.values())).values(state="withdrawn"))
    return filed


def keep_topics(connection: sa.Connection, topics: Collection[str], now: int) -> None:
    """Remember these topics for longer, since their jobs still run."""
    ageing = sa.select(notice_topics.c.topic).where(notice_topics.c.expires < now + WEEK)
    kept = [topic for topic in connection.scalars(ageing) if topic in topics]
    connection.execute(
        notice_topics.update().where(notice_topics.c.topic.in_(kept)).values(expires=now + TOPIC_KEPT_S)
    )


def pending(connection: sa.Connection) -> list[StoredNotice]:
    """List what waits: the perishable first, and among equals what has failed least."""
    waiting = _read(connection, notices.c.state == "pending")
    return sorted(
        waiting,
        key=lambda each: (
            each.kind != "stop",
            each.kind not in PERISHABLE,
            each.attempts,
            each.kind == "summary",
        ),
    )


def claim(
    connection: sa.Connection, seen: StoredNotice, now: int, stops_per_hour: int
) -> StoredNotice | None:
    """Take a notice to send it. Of the servers that try at once, only one gets it."""
    lock_outbox(connection)
    if seen.kind == "stop" and stops_in_last_hour(connection, now) >= stops_per_hour:
        return None
    unchanged = notices.update().filter_by(id=seen.id, state="pending", attempts=seen.attempts)
    taken = connection.execute(unchanged.values(state="sending", attempts=seen.attempts + 1, attempted=now))
    return read_by_id(connection, [seen.id])[0] if taken.rowcount else None


def settle(connection: sa.Connection, id_: str, state: NoticeState, **values: object) -> None:
    """Record how an attempt ended."""
    lock_outbox(connection)
    connection.execute(notices.update().filter_by(id=id_).values(state=state, **values))


def stops_in_last_hour(connection: sa.Connection, now: int) -> int:
    recent = notices.c.kind == "stop", notices.c.created > now - 2 * DAY, notices.c.attempted > now - HOUR
    return connection.scalar(sa.select(sa.func.count()).where(*recent)) or 0


def read_by_id(connection: sa.Connection, ids: Collection[str]) -> list[StoredNotice]:
    return _read(connection, notices.c.id.in_(ids))


def read_since(connection: sa.Connection, start: int) -> list[StoredNotice]:
    """List the notices since a moment, without their bodies."""
    columns = (sa.literal("").label("body") if each.name == "body" else each for each in notices.c)
    return [_stored(row) for row in connection.execute(sa.select(*columns).where(notices.c.created >= start))]


def newest(
    connection: sa.Connection, limit: int, offset: int, **equal: str | None
) -> tuple[int, list[StoredNotice]]:
    """Count the notices that have these values, and read a page of them."""
    wanted = [notices.c[name] == value for name, value in equal.items() if value is not None]
    total = connection.scalar(sa.select(sa.func.count()).select_from(notices).where(*wanted)) or 0
    query = notices.select().where(*wanted).order_by(notices.c.created.desc(), notices.c.id)
    return total, [_stored(row) for row in connection.execute(query.limit(limit).offset(offset))]


def _tidy(connection: sa.Connection, now: int) -> None:
    connection.execute(notice_topics.delete().where(notice_topics.c.expires <= now))
    connection.execute(notices.delete().where(notices.c.created < now - NOTICE_KEPT_S))
    # It may have arrived, and a repeat is worse than a loss that the operator hears of.
    abandoned = notices.update().where(notices.c.state == "sending", notices.c.attempted < now - SENDING_S)
    connection.execute(abandoned.values(state="unconfirmed", problem="the server ended while it was sending"))
    stale = notices.update().where(
        notices.c.state == "pending", notices.c.kind.not_in(PERISHABLE), notices.c.created < now - 3 * DAY
    )
    connection.execute(stale.values(state="failed"))


def _is_redrafted() -> sa.ColumnElement[bool]:
    return sa.and_(notices.c.state == "pending", notices.c.kind.in_(PERISHABLE))


def _slot(notice: Draft | StoredNotice) -> tuple[str, ...]:
    return notice.kind, *owner_of(notice.user, notice.team), notice.details.cluster, notice.details.argument


def _details(text: str) -> Details:
    return msgspec.json.decode(text, type=Details)


def _stored(row: Any) -> StoredNotice:
    return StoredNotice(**row._asdict() | {"details": _details(row.details)})


def _read(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> list[StoredNotice]:
    query = notices.select().where(condition).order_by(*notices.c["created", "user", "team", "id"])
    return [_stored(row) for row in connection.execute(query)]
