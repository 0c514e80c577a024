"""Drafts what is due, puts it in the outbox and sends it. The chore and `warpwatch notify` both come here."""

import logging
import threading
import time
from collections.abc import Sequence

from ...core.answers.notices import Notice, NoticeState, Round
from ...core.errors import BadInput, WarpwatchError
from ...core.settings import Settings
from ...core.times import HOUR, MINUTE, to_datetime
from ..store.db.database import Connection, Store
from ..store.db.state import read_state, write_state
from ..store.notices import outbox
from ..store.notices.outbox import Draft, StoredNotice
from ..store.usage.labels import read_rules
from .addresses import address_of, check_addresses
from .idle import draft_idle, idle_topic
from .listing import as_notice
from .running import running_jobs
from .stopping import check_stopping, draft_stops, run_command
from .weekly import Week, keep_week_end, week_end

ROUND_S = 2 * MINUTE
SENDING_S = 20  # after which what is left is drafted again, so that nothing goes out stale
WEEK_LOOK_S = 10 * MINUTE
SETTLED = 0.001  # the share by which a week's hours may grow between two looks
_LAST_LOOK = "last look at the notices' week"

log = logging.getLogger(__name__)


def check_settings(settings: Settings) -> None:
    """Refuse settings with which notices could not go, or could go astray."""
    check_addresses(settings)
    check_stopping(settings)


def round_every_s(settings: Settings) -> float | None:
    return ROUND_S if settings.notify or settings.notify_admin else None


def preview(store: Store, settings: Settings) -> Round:
    """Give what `send_due` would send if it were asked now, and change nothing."""
    now = int(time.time())
    with store.read() as connection:
        drafts, _ = _draft(connection, settings, _week(connection, settings, now), now)
        waiting = [each for each in outbox.pending(connection) if each.kind not in outbox.PERISHABLE]
    return Round(
        dry_run=True, more=False, rows=[*map(as_notice, waiting), *(_due(each, now) for each in drafts)]
    )


def send_due(store: Store, settings: Settings, stopping: threading.Event, *, asked: bool = False) -> Round:
    """Send for a while. When a person has `asked`, neither retries nor the week's digests wait."""
    if not round_every_s(settings):
        raise BadInput("no address is set", "set notify or notify_admin on the server: see docs/notices.md")
    now = int(time.time())
    weekly = asked or _week_has_settled(store, settings, now)
    with store.read() as connection:
        week = _week(connection, settings, now) if weekly else None
        drafts, running = _draft(connection, settings, week, now)
    with store.write() as connection:
        outbox.lock_outbox(connection)
        outbox.keep_topics(connection, running, now)
        if week and not keep_week_end(connection, week.end, now):
            drafts = [each for each in drafts if each.kind in outbox.PERISHABLE]
        filed = outbox.file_drafts(connection, drafts, now)
        handled = [each.id for each in outbox.read_by_id(connection, filed) if each.state == "failed"]
        waiting = [each for each in outbox.pending(connection) if asked or each.due <= now]
    more = _send(store, settings, waiting, stopping, handled)
    with store.read() as connection:
        return Round(
            dry_run=False, more=more, rows=list(map(as_notice, outbox.read_by_id(connection, handled)))
        )


def _draft(
    connection: Connection, settings: Settings, week: Week | None, now: int
) -> tuple[list[Draft], set[str]]:
    """Give the drafts, and the topics of the jobs that still run."""
    rules, filed = read_rules(connection), outbox.filed_topics(connection, now)
    drafts, jobs, digests = list[Draft](), [], []
    # With no address at all, a dry run shows what owners would get.
    if settings.notify or not settings.notify_admin:
        jobs = running_jobs(connection, rules, now, settings.notify_after)
        drafts += draft_stops(connection, settings, jobs, filed, now)
        drafts += draft_idle(connection, settings, rules, jobs, filed, now)
        digests = list(week.digests(filed)) if week else []
    _address(settings, [*drafts, *digests])
    summary = list(week.summary(filed, digests)) if week and settings.notify_admin else []
    _address(settings, summary)
    return [*drafts, *digests, *summary], {idle_topic(job) for job in jobs}


def _week(connection: Connection, settings: Settings, now: int) -> Week:
    return Week(connection, settings, read_rules(connection), week_end(connection, now))


def _week_has_settled(store: Store, settings: Settings, now: int) -> bool:
    """Look at the week now and then, and say whether imports and backlogs have stopped adding to it."""
    with store.read() as connection:
        looked, last_us = read_state(connection, _LAST_LOOK, [0, 0])
        if 0 <= now - looked < WEEK_LOOK_S:
            return False
        week = _week(connection, settings, now)
    with store.write() as connection:
        outbox.lock_outbox(connection)
        keep_week_end(connection, week.end, now)
        write_state(connection, _LAST_LOOK, [now, week.fleet.gpu_us])
    return abs(week.fleet.gpu_us - last_us) <= SETTLED * last_us


def _address(settings: Settings, drafts: Sequence[Draft]) -> None:
    for draft in drafts:
        try:
            draft.recipient = draft.recipient or address_of(settings, draft.user, draft.team).shown
        except BadInput as error:
            draft.problem = str(error)


def _send(
    store: Store,
    settings: Settings,
    waiting: Sequence[StoredNotice],
    stopping: threading.Event,
    tried: list[str],
) -> bool:
    """Try each notice, and add its id to `tried`. Return whether time ran out while they were going well."""
    deadline, any_sent = time.monotonic() + SENDING_S, False
    for seen in waiting:
        if stopping.is_set() or time.monotonic() > deadline:
            return any_sent
        with store.write() as connection:
            notice = outbox.claim(connection, seen, int(time.time()), settings.stops_per_hour)
        if notice:
            state, recipient, problem = _attempt(settings, notice)
            due = int(time.time()) + min(HOUR, MINUTE << min(notice.attempts - 1, 6))
            with store.write() as connection:
                outbox.settle(connection, notice.id, state, recipient=recipient, problem=problem, due=due)
            tried.append(notice.id)
            any_sent |= state == "sent"
    return False


def _attempt(settings: Settings, notice: StoredNotice) -> tuple[NoticeState, str, str]:
    """Give the notice's new state, its recipient, and what went wrong."""
    recipient = notice.recipient
    try:
        if notice.kind == "stop":
            log.warning("running `%s` for the cluster %r (%s)", recipient, notice.details.cluster, notice.id)
            run_command(settings, notice.details)
        else:
            address = address_of(settings, notice.user, notice.team)
            recipient = address.shown
            address.send(notice.subject, notice.body)
    except WarpwatchError as error:
        log.warning("the notice %s to %s did not go: %s", notice.id, recipient, error)
        final = notice.kind == "stop" or isinstance(error, BadInput)
        return "failed" if final else "pending", recipient, str(error)
    return "sent", recipient, ""


def _due(draft: Draft, now: int) -> Notice:
    return Notice(
        id=None,
        kind=draft.kind,
        state="failed" if draft.problem else "due",
        user=draft.user or None,
        team=draft.team or None,
        to=draft.recipient or None,
        subject=draft.subject,
        body=draft.body,
        created=to_datetime(now),
        sent=None,
        attempts=0,
        problem=draft.problem or None,
    )
