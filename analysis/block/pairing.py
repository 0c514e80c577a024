"""Pairs one device's issues with their completions, a batch of events at a time."""

import numpy as np

from .columns import COMPLETE, ISSUE, MIX, REQUEUE, WRITE, Array, Events, Requests, grouped

MAX_IN_FLIGHT = 2**16  # past this, the oldest issues are taken to have lost their completions
MAX_HELD = 2**16


class Pairing:
    """Turns events into requests. They come in issue order, but for one that `MAX_HELD` others overtook."""

    def __init__(self) -> None:
        self.requeues = self.unmatched_issues = self.unmatched_completions = 0
        self._open = Events.empty()
        self._held = Requests.empty()
        self._parts_done: dict[int, int] = {}  # sectors so far, by the issue's place

    def add(self, batch: Events) -> Requests:
        """Take a batch of events, and return the requests that are ready."""
        nvme = batch.command[0] >= 0
        events = Events.join([self._open, batch if nvme else batch.take(batch.operation <= WRITE)])
        issues, endings = _latest(events) if nvme else _first_in_first_out(events)
        single = np.ones(len(events), bool)
        single[issues] = single[endings] = False
        if not nvme and (single & (events.kind != ISSUE)).any():
            more_issues, more_endings = self._in_parts(events, single)
            issues, endings = np.append(issues, more_issues), np.append(endings, more_endings)
        self.requeues += int(np.count_nonzero(events.kind == REQUEUE))
        self.unmatched_completions += int(np.count_nonzero(single & (events.kind == COMPLETE)))
        self._keep_open(events, np.flatnonzero(single & (events.kind == ISSUE)))
        return self._release(_requests(events, issues, endings))

    def finish(self) -> Requests:
        """Return the requests still held, and count the issues that never completed."""
        self.unmatched_issues += int(np.count_nonzero(self._open.operation <= WRITE))
        self._open = Events.empty()
        return self._release(Requests.empty())

    def _keep_open(self, events: Events, rows: Array) -> None:
        self.unmatched_issues += max(0, len(rows) - MAX_IN_FLIGHT)
        self._open = events.take(rows[-MAX_IN_FLIGHT:])
        if self._parts_done:
            places = self._parts_done.keys() & set(self._open.place.tolist())
            self._parts_done = {place: self._parts_done[place] for place in places}

    def _release(self, fresh: Requests) -> Requests:
        requests = Requests.join([self._held, fresh])
        order = np.argsort(requests.issue_place, kind="stable")
        waiting = np.searchsorted(requests.issue_place.take(order), self._open.place)
        ready = waiting[waiting >= len(order) - MAX_HELD].min(initial=len(order))
        self._held = requests.take(order[ready:])
        return requests.take(order[:ready])

    def _in_parts(self, events: Events, single: Array) -> tuple[Array, Array]:
        """Among the events left single, find requests that complete in pieces, and clear their marks."""
        rows = np.flatnonzero(single)
        columns = (
            rows,
            *(c[rows] for c in (events.place, events.kind, events.operation, events.sector, events.sectors)),
        )
        expected: dict[tuple[int, int], tuple[int, int, int]] = {}
        pairs = []
        for row, place, kind, operation, sector, sectors in zip(*(c.tolist() for c in columns), strict=True):
            if kind == ISSUE:
                done = self._parts_done.get(place, 0)
                expected[operation, sector + done] = (row, place, sectors - done)
            elif (found := expected.get((operation, sector))) and sectors <= found[2]:
                issue, issue_place, remaining = expected.pop((operation, sector))
                single[row] = False
                if sectors == remaining:
                    single[issue] = False
                    pairs.append((issue, row))
                else:
                    self._parts_done[issue_place] = self._parts_done.get(issue_place, 0) + sectors
                    expected[operation, sector + sectors] = (issue, issue_place, remaining - sectors)
        issues, endings = np.array(pairs, np.int64).reshape(-1, 2).T
        return issues, endings


def _first_in_first_out(events: Events) -> tuple[Array, Array]:
    """Rows of issues, and of the completions or requeues that end them, by operation, sector and length."""
    keys = (events.sectors * 2 + events.operation).view(np.uint64) * MIX + events.sector.view(np.uint64)
    order, continues = grouped(keys)
    is_issue = events.kind.take(order) == ISSUE
    # An ending finds nothing to end exactly when it takes its group's balance to a new low.
    # Each group starts far below the one before, so that one running minimum serves them all.
    group = np.cumsum(~continues) - 1
    step = np.where(is_issue, 1, -1)
    balance = np.cumsum(step) - group * (2 * len(order) + 2)
    matched = ~is_issue & (balance >= np.minimum.accumulate(balance - step))
    firsts = np.flatnonzero(~continues)
    issues_before, matched_before = np.cumsum(is_issue) - is_issue, np.cumsum(matched) - matched
    at = np.flatnonzero(matched)
    first = firsts.take(group.take(at))
    rank = issues_before.take(first) + matched_before.take(at) - matched_before.take(first)
    return order[is_issue].take(rank), order.take(at)


def _latest(events: Events) -> tuple[Array, Array]:
    """An NVMe command id is in use once at a time, so a completion ends its latest issue."""
    order, continues = grouped(events.command)
    is_issue = events.kind.take(order) == ISSUE
    at = np.flatnonzero(continues[1:] & ~is_issue[1:] & is_issue[:-1])
    return order.take(at), order.take(at + 1)


def _requests(events: Events, issues: Array, endings: Array) -> Requests:
    """A requeue cancels its issue."""
    ending_of = np.full(len(events), -1)
    ending_of[issues] = np.where(events.kind.take(endings) == COMPLETE, endings, -1)
    issues = np.flatnonzero((ending_of >= 0) & (events.operation <= WRITE))
    endings = ending_of.take(issues)
    issued = events.time.take(issues)
    return Requests(
        events.place.take(issues),
        events.place.take(endings),
        issued,
        np.maximum(issued, events.time.take(endings)),
        *(
            c.take(issues)
            for c in (events.operation, events.sector, events.sectors, events.process, events.command)
        ),
    )
