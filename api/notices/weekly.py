"""Drafts each owner's weekly digest, and the operator's summary."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

import numpy as np

from ...core import display
from ...core.answers.changes import Change
from ...core.answers.waste import Recoverable, WasteRow
from ...core.answers.waste_notes import change_sentence, hours_and_cost, recoverable_sentence
from ...core.rules import Rules
from ...core.settings import Settings
from ...core.times import DAY, HOUR, MINUTE, WEEK, to_datetime
from ..reports.recovery.accounts import Account, Books
from ..reports.recovery.changes import find_changes
from ..reports.recovery.waste import list_waste
from ..store.db.database import Connection
from ..store.db.state import read_state, write_state
from ..store.notices.outbox import TOPIC_KEPT_S, Details, Draft, Filed, StoredNotice, owner_of, read_since
from ..store.rollups.periods import Period, on_boundaries, read_horizon
from ..store.usage.sums import Selection
from . import wording

MOST_ITEMS = 5
MOST_PROBLEMS = 20
CHANGES_WITHIN_S = 2 * WEEK  # a change shows only some days after it
SAME_CHANGE_DAYS = 3  # by which more data can move the day of a change
_WEEK_END = "end of the notices' week"

OwnerKey = tuple[str, str]


class _Owner:
    def __init__(self) -> None:
        self.account = Account()
        self.teams = Counter[str]()
        self.workflows: set[str] = set()


def _owners(books: Books) -> dict[OwnerKey, _Owner]:
    owners: dict[OwnerKey, _Owner] = defaultdict(_Owner)
    for (user, team), account in books.by_names("user", "team").items():
        owner = owners[owner_of(user, team)]
        owner.account += account
        owner.teams[team] += account.gpu_us
    counted = books.take(np.flatnonzero(books.reason == 0))
    for workflow, user, team in counted.by_names("workflow", "user", "team"):
        owners[owner_of(user, team)].workflows.add(workflow)
    return owners


def week_end(connection: Connection, now: int) -> int:
    """Give the end of the last whole week. The first ends when notices are first sent."""
    last = _recorded_end(connection, now)
    if not last:
        return now - now % MINUTE
    return last if now < last + WEEK else (now - (now - last) % WEEK) // HOUR * HOUR


def keep_week_end(connection: Connection, end: int, now: int) -> bool:
    """Record the week, or return False if another server has begun a different one."""
    last = _recorded_end(connection, now)
    if end > last + WEEK - DAY:
        write_state(connection, _WEEK_END, end)
        return True
    return end == last


def _recorded_end(connection: Connection, now: int) -> int:
    """Read the week's end, or 0. One in the future came from a wrong clock, and must not hold digests back."""
    end = read_state(connection, _WEEK_END, 0)
    return end if end < now + DAY else 0


class Week:
    """One week's hours by owner, without the simulated ones."""

    def __init__(self, connection: Connection, settings: Settings, rules: Rules, end: int) -> None:
        self._connection, self._settings, self._rules, self.end = connection, settings, rules, end
        self._period = on_boundaries(end - WEEK - end % HOUR, end, read_horizon(connection))
        self._days = display.days(*map(to_datetime, self._period))
        books = Books(connection, rules, Selection(), self._period)
        simulated = books.rows.named("origin", ["simulated"])
        self._simulated: set[str] = books.rows.take(np.flatnonzero(simulated)).names("workflow")
        books = books.take(np.flatnonzero(books.held & ~simulated))
        self.fleet = books.total()
        self._owners = _owners(books)
        self._run_by: dict[str, set[OwnerKey]] = defaultdict(set)
        for workflow, user, team in books.by_names("workflow", "user", "team"):
            self._run_by[workflow].add(owner_of(user, team))

    def digests(self, filed: Mapping[str, Filed]) -> Iterator[Draft]:
        """Draft a digest for each owner who has enough to recover, or who has fixed what a notice named."""
        asked = self._asked(read_since(self._connection, self.end - TOPIC_KEPT_S))
        for key, owner in sorted(self._owners.items()):
            topic = f"week {self.end} {key}"
            if topic in filed or not any(key):
                continue
            enough = round(owner.account.recoverable_gpu_hours, 6) >= self._settings.notify_weekly_hours
            workflows = owner.workflows if enough else owner.workflows & asked[key].keys()
            changes = [
                change
                for change in self._changes(key, workflows, CHANGES_WITHIN_S)
                if filed.keys().isdisjoint(_topics_near(key, change))
            ]
            if enough or any(change.kind == "fix" for change in changes):
                yield self._digest(key, owner, changes, topic)

    def summary(self, filed: Mapping[str, Filed], digests: Sequence[Draft]) -> Iterator[Draft]:
        """Draft the operator's summary. `digests` are those that go out with it."""
        topic = f"summary {self.end}"
        if topic in filed or not self.fleet.gpu_us:
            return
        earlier = read_since(self._connection, self.end - TOPIC_KEPT_S)
        lately = [each for each in earlier if each.created >= self._period.start and each.kind != "summary"]
        ownerless = self._owners.get(("", ""), _Owner()).account.recoverable_gpu_hours
        largest = sorted(self._owners.items(), key=lambda item: (-item[1].account.recoverable_us, item[0]))
        yield Draft(
            kind="summary",
            subject=f"GPU summary for {self._days}: {self._recoverable(self.fleet)} to recover",
            body=wording.text_of(
                [self._totals("Jobs", self.fleet)],
                [
                    f"  {_name(*key)}: {self._recoverable(owner.account)}"
                    for key, owner in largest[:MOST_ITEMS]
                    if owner.account.recoverable_us
                ],
                _outcomes(lately, digests),
                [f"{display.hours(ownerless)} recoverable GPU hours have no user or team to tell."]
                * bool(ownerless),
                self._savings(earlier),
                [wording.link(self._settings, "/notices") or wording.command("notices")],
            ),
            topics=[topic],
        )

    def _digest(self, key: OwnerKey, owner: _Owner, changes: Sequence[Change], topic: str) -> Draft:
        user, team = key[0], max(sorted(owner.teams), key=owner.teams.__getitem__)
        waste = list_waste(self._connection, _selection(key), self._period, limit=4 * MOST_ITEMS)
        rows = [row for row in waste.rows if row.cause and "simulated" not in row.origins][:MOST_ITEMS]
        return Draft(
            kind="weekly",
            user=user,
            team=team,
            subject=f"Your GPUs, {self._days}: {self._recoverable(owner.account)} to recover",
            body=wording.text_of(
                wording.greeting(user, team),
                [self._totals("Your jobs", owner.account)],
                *(self._item(row, user) for row in rows),
                [change_sentence(change, self._rules.currency) for change in changes],
                wording.way_out(self._settings, user) if rows else [],
            ),
            topics=[topic, *(_change_topic(key, change) for change in changes)],
            details=Details(workflows=[row.name or "" for row in rows]),
        )

    def _item(self, row: WasteRow, user: str) -> list[str]:
        workflow, settings = row.name or "", self._settings
        traced, sole = [], len(self._run_by[workflow]) == 1
        if row.cause == "underfed":
            traced = wording.diagnosis_lines(self._connection, settings, workflow, user, sole_owner=sole)
        lines = [*(traced or [f"{row.action}."]), wording.where_to_look(settings, workflow, user)]
        amount = hours_and_cost(
            row.recoverable_gpu_hours,
            row.recoverable_cost,
            self._rules.currency,
            partial=bool(row.unpriced_gpu_hours),
        )
        assert row.cause
        return [f"{workflow}: {amount}, {_CAUSES[row.cause]}", *(f"  {line}" for line in lines)]

    def _totals(self, whose: str, account: Account) -> str:
        held = hours_and_cost(
            account.gpu_hours, account.cost, self._rules.currency, partial=account.priced_us < account.gpu_us
        )
        recoverable = recoverable_sentence(Recoverable(**account.figures()), self._rules.currency)
        return f"{whose} held {held} from {self._days} (UTC). {recoverable}"

    def _recoverable(self, account: Account) -> str:
        hours, partial = account.recoverable_gpu_hours, bool(account.unpriced_recoverable_us)
        return hours_and_cost(hours, account.recoverable_cost, self._rules.currency, partial=partial)

    def _changes(self, key: OwnerKey, workflows: set[str], within_s: int) -> list[Change]:
        real, period = workflows - self._simulated, Period(self.end - within_s, self.end)
        return find_changes(self._connection, self._rules, _selection(key), period, real) if real else []

    @staticmethod
    def _asked(notices: Sequence[StoredNotice]) -> dict[OwnerKey, dict[str, int]]:
        """Find when each owner was first told of each workflow."""
        asked: dict[OwnerKey, dict[str, int]] = defaultdict(dict)
        for each in sorted(notices, key=lambda each: each.attempted):
            for workflow in each.details.workflows if each.state == "sent" else ():
                asked[owner_of(each.user, each.team)].setdefault(workflow, each.attempted)
        return asked

    def _savings(self, notices: Sequence[StoredNotice]) -> list[str]:
        """Add up the fixes that followed a notice, leaving out those that a regression undid."""
        kept: list[tuple[OwnerKey, Change]] = []
        for key, asked in sorted(self._asked(notices).items()):
            changes = self._changes(key, set(asked), TOPIC_KEPT_S)
            undone = [(each.workflow, each.day) for each in changes if each.kind == "regression"]
            kept += [
                (key, fix)
                for fix in changes
                if fix.kind == "fix"
                and fix.day >= to_datetime(asked[fix.workflow]).date()
                and not any(workflow == fix.workflow and day > fix.day for workflow, day in undone)
            ]
        if not kept:
            return ["No fix that followed a notice has been verified in the last eight weeks."]
        kept.sort(key=lambda each: -each[1].weekly_gpu_hours)
        costs = [fix.weekly_cost for _, fix in kept if fix.weekly_cost is not None]
        hours, currency = sum(fix.weekly_gpu_hours for _, fix in kept), self._rules.currency
        saved = hours_and_cost(hours, sum(costs) if costs else None, currency, partial=len(costs) < len(kept))
        return [
            f"Fixes that followed a notice in the last eight weeks save about {saved} a week:",
            *(f"  {_name(*key)}: {change_sentence(fix, currency)}" for key, fix in kept[:MOST_ITEMS]),
        ]


_CAUSES = {
    "idle_gpus": "mostly on unused GPUs of a working job",
    "idle_job": "mostly while all its GPUs were unused",
    "hung": "mostly hung",
    "underfed": "mostly underfed (an estimate)",
}


def _selection(key: OwnerKey) -> Selection:
    user, team = key
    return Selection(user=user, team=None if user else team)


def _name(user: str, team: str) -> str:
    return user or (f"team {team}" if team else "no owner")


def _change_topic(key: OwnerKey, change: Change, days_later: int = 0) -> str:
    return f"{change.kind} {change.day + timedelta(days_later)} {(*key, change.workflow)}"


def _topics_near(key: OwnerKey, change: Change) -> list[str]:
    return [_change_topic(key, change, days) for days in range(-SAME_CHANGE_DAYS, SAME_CHANGE_DAYS + 1)]


def _outcomes(notices: Sequence[StoredNotice], digests: Sequence[Draft]) -> list[str]:
    """Say what was sent since the week began, and what could not be."""
    sent = Counter(each.kind for each in notices if each.state == "sent")
    nouns = {"now": "notice", "weekly": "digest", "warning": "last warning"}
    lines = [f"Sent: {', '.join(display.counted(sent[kind], noun) for kind, noun in nouns.items())}."]
    if going := sum(not each.problem for each in digests):
        lines.append(f"Going out with this summary: {display.counted(going, 'digest')}.")
    if sent["stop"]:
        lines.append(f"Stopped: {display.counted(sent['stop'], 'job')}.")
    failed = [each for each in (*notices, *digests) if each.problem]
    problems = Counter(f"  {_name(each.user, each.team)} ({each.kind}): {each.problem}" for each in failed)
    if failed:
        lines += [
            f"Could not be sent: {len(failed):,}.",
            *(line for line, _ in problems.most_common(MOST_PROBLEMS)),
        ]
    return lines
