"""Stores new traces, and moves their captures from queued to done.

Whoever works on a capture keeps putting off its deadline. One that passes it has failed.
"""

import secrets
import time
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from ....core.records import Owner
from ....core.text import printable
from ....core.wire.batch import clean_owner
from ....core.wire.tracing import SILENCE_S, Claim, Order, Outcome, State, TraceOptions
from .tables import captures, traces

Kind = Literal["timeline", "io"]
_WITH_ORDERS = sa.select(captures.c.host).where(
    captures.c.deadline >= sa.bindparam("now"), captures.c.state == "queued"
)


class CaptureKey(NamedTuple):
    trace: str
    number: int

    def matches(self) -> sa.ColumnElement[bool]:
        return sa.and_(captures.c.trace == self.trace, captures.c.number == self.number)


class NewCapture(NamedTuple):
    kind: Kind
    host: str = ""
    pid: int | None = None
    rank: int | None = None


class CaptureProgress(NamedTuple):
    kind: Kind
    host: str
    pid: int | None
    outcome: Outcome
    awaits_file: bool


def _deadline() -> int:
    return int(time.time()) + SILENCE_S


def is_open() -> sa.ColumnElement[bool]:
    """Return the condition that a capture has neither ended nor passed its deadline."""
    return captures.c.deadline >= int(time.time())


def new_trace_id() -> str:
    return secrets.token_hex(6)


def create_trace(
    connection: sa.Connection,
    trace_id: str,
    owner: Owner,
    parts: list[NewCapture],
    options: TraceOptions,
    *,
    requested_by: str,
    origin: str,
    lead_s: float = 0.0,
    file_name: str | None = None,
) -> None:
    """Store a trace whose captures start `lead_s` from now.

    An upload has no daemon to wait for, so it starts as recording.
    """
    now_ms = time.time_ns() // 1_000_000
    connection.execute(
        traces.insert().values(
            id=trace_id,
            created_ms=now_ms,
            start_ms=now_ms + round(lead_s * 1000),
            requested_by=requested_by,
            origin=origin,
            file_name=file_name,
            options=msgspec.json.encode(options).decode(),
            **_owner_columns(owner),
        )
    )
    shared = {
        "trace": trace_id,
        "state": "recording" if origin in ("upload", "simulated") else "queued",
        "deadline": _deadline(),
    }
    connection.execute(
        captures.insert(), [shared | {"number": n} | part._asdict() for n, part in enumerate(parts)]
    )


def _owner_columns(owner: Owner) -> dict[str, str]:
    return {
        "cluster": owner.cluster,
        "job": owner.alias or owner.job,
        "job_id": owner.job,
        "workflow": owner.workflow,
        "user": owner.user,
    }


def set_workflow(connection: sa.Connection, trace_id: str, workflow: str) -> None:
    connection.execute(traces.update().where(traces.c.id == trace_id).values(workflow=workflow))


def count_open_traces(connection: sa.Connection, requested_by: str) -> int:
    query = sa.select(sa.func.count(captures.c.trace.distinct())).join(
        traces, traces.c.id == captures.c.trace
    )
    return connection.scalar(query.where(is_open(), traces.c.requested_by == requested_by)) or 0


def hosts_with_orders(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(_WITH_ORDERS, {"now": int(time.time())}))


def claim_orders(connection: sa.Connection, claim: Claim) -> list[Order]:
    """Give a host its queued captures, each only once, and put off the deadlines of those under way."""
    mine = sa.and_(is_open(), captures.c.host == claim.host)
    keep_alive(connection, map(CaptureKey._make, claim.working), mine, captures.c.state == "recording")
    queued = sa.select(captures.c.trace, captures.c.number, captures.c.pid).where(
        mine, captures.c.state == "queued"
    )
    taken = [
        row
        for row in connection.execute(queued.order_by(captures.c.trace, captures.c.number)).all()
        if set_state(connection, CaptureKey(row.trace, row.number), "recording", captures.c.state == "queued")
    ]
    found = {
        row.id: row
        for row in connection.execute(traces.select().where(traces.c.id.in_({t.trace for t in taken})))
    }
    return [
        Order(
            trace=trace,
            number=number,
            pid=pid,
            user=found[trace].user or None,
            options=msgspec.json.decode(found[trace].options, type=TraceOptions),
            probe_only=found[trace].origin == "periodic",
            delay_s=max(found[trace].start_ms / 1000 - time.time(), 0),
        )
        for trace, number, pid in taken
    ]


def keep_alive(
    connection: sa.Connection, keys: Iterable[CaptureKey], *conditions: sa.ColumnElement[bool]
) -> None:
    """Put off the deadlines of these captures, unless they have ended."""
    if listed := list(keys):
        named = sa.tuple_(captures.c.trace, captures.c.number).in_(listed)
        connection.execute(
            captures.update().where(is_open(), named, *conditions).values(deadline=_deadline())
        )


def capture_progress(connection: sa.Connection, key: CaptureKey) -> CaptureProgress | None:
    """Return where a capture is made and how far it has come, or None if there is no such capture."""
    awaited = sa.and_(is_open(), captures.c.state == "recording").label("awaited")
    query = sa.select(*captures.c["kind", "host", "pid", "outcome"], awaited).where(key.matches())
    row = connection.execute(query).first()
    if row is None:
        return None
    return CaptureProgress(row.kind, row.host, row.pid, decode_outcome(row.outcome), bool(row.awaited))


def decode_outcome(stored: str | None) -> Outcome:
    return msgspec.json.decode(stored or "{}", type=Outcome)


def store_outcome(connection: sa.Connection, key: CaptureKey, outcome: Outcome) -> None:
    """Store what a daemon says of a capture, and fail the capture if that gives a reason."""
    if outcome.owner:  # of a pid that the server did not know
        unplaced = traces.update().where(traces.c.id == key.trace, traces.c.job == "")
        connection.execute(unplaced.values(**_owner_columns(clean_owner(outcome.owner))))
    stored = msgspec.json.encode(msgspec.structs.replace(outcome, owner=None)).decode()
    set_state(
        connection, key, "recording", captures.c.state == "recording", outcome=stored, cost_ms=outcome.cost_ms
    )
    if outcome.reason:
        fail_capture(connection, key, outcome.reason, outcome.remedy)


def begin_analysis(connection: sa.Connection, key: CaptureKey, size: int) -> bool:
    """Note that a capture's file has arrived. Return True only once, even if a daemon sends it again."""
    return set_state(connection, key, "analyzing", captures.c.state == "recording", bytes=size)


def set_state(
    connection: sa.Connection,
    key: CaptureKey,
    state: State,
    *conditions: sa.ColumnElement[bool],
    **values: Any,
) -> bool:
    """Move a capture to a state, and store `values` with it. Return False if it has ended, which is final."""
    deadline = None if state in ("done", "failed") else _deadline()
    update = (
        captures.update()
        .where(key.matches(), is_open(), *conditions)
        .values(state=state, deadline=deadline, **values)
    )
    return bool(connection.execute(update).rowcount)


def fail_capture(connection: sa.Connection, key: CaptureKey, reason: str, remedy: str) -> None:
    set_state(connection, key, "failed", reason=printable(reason), remedy=printable(remedy))
