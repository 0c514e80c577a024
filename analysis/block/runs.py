"""Find the sequential runs in one direction of one device, however many streams interleave."""

from typing import NamedTuple

import numpy as np

from .columns import Array, grouped

MAX_RUNS = 2**16  # the most recently extended are kept
MOST_READERS = 32  # of one range at one time


class _Open(NamedTuple):
    """Runs that a later request may extend, oldest first."""

    end: Array
    requests: Array
    sectors: Array
    meetings: Array  # how often another run came to end where this one waited
    age: Array  # how many requests were issued from its first to its last
    last: Array  # the number of its last request
    met: Array  # whether it has been met where it waits now


class Runs:
    """Counts the requests and sectors in sequential runs.

    A request that starts where runs end extends the latest of them. A run of more than `persistence` counts in full.
    """

    def __init__(self, persistence: int) -> None:
        self._persistence = persistence
        self._open = _Open._make([*np.zeros((6, 0), np.int64), np.zeros(0, bool)])
        self._waiting: list[tuple[Array, Array]] = []
        self._issued = 0
        self.streams = self.requests = self.sectors = 0

    def add(self, sector: Array, sectors: Array) -> None:
        """Queue requests, in issue order. They wait until they are worth a pass over the open runs."""
        self._waiting.append((sector, sectors))
        if 2 * sum(len(part) for part, _ in self._waiting) >= len(self._open.end):
            self.settle()

    def settle(self) -> None:
        """Count the queued requests. Each open run enters as one long request, ahead of them."""
        if not self._waiting:
            return
        sector, sectors = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, old, carried = [], self._open, len(self._open.end)
        ends = np.append(old.end, sector + sectors)
        numbers = np.append(old.last, np.arange(self._issued, self._issued + len(sector)))
        self._issued += len(sector)
        previous, is_open, met = _links(carried, sector, ends)
        met[:carried] |= old.met
        head = previous
        while not np.array_equal(further := head.take(head), head):
            head = further
        tails = np.flatnonzero(is_open)  # one for each run
        heads = head.take(tails)

        def by_run(of_carried: Array, of_new: Array) -> Array:
            return np.bincount(head, np.append(of_carried, of_new)).take(heads).astype(np.int64)

        last, firsts = numbers.take(tails), numbers.copy()
        firsts[:carried] -= old.age
        runs = _Open(
            end=ends.take(tails),
            requests=by_run(old.requests, np.ones(len(sector))),
            sectors=by_run(old.sectors, sectors),
            meetings=by_run(
                old.meetings, met.take(previous[carried:]) & (previous != np.arange(len(ends)))[carried:]
            ),
            age=last - firsts.take(heads),
            last=last,
            met=met.take(tails),
        )
        self._count(old, -1)
        self._count(runs, 1)
        self._open = _Open(*(column[-MAX_RUNS:] for column in runs))

    def _count(self, runs: _Open, sign: int) -> None:
        """Random reads that cover a small file many times also form runs that keep meeting, but slowly."""
        long = np.flatnonzero(runs.requests > self._persistence)
        requests = runs.requests[long]
        alone = requests > self._persistence * (runs.meetings[long] + 1)
        long = long[alone | (runs.age[long] <= MOST_READERS * requests)]
        self.streams += sign * len(long)
        self.requests += sign * int(runs.requests[long].sum())
        self.sectors += sign * int(runs.sectors[long].sum())


def _links(carried: int, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """For each request: the one it continues (or itself), whether none continues it, and whether it was met.

    A request is met if another ends at the same sector before any starts there.
    """
    keys = np.empty(len(ends) + len(starts), np.int64)
    keys[:carried], keys[carried::2], keys[carried + 1 :: 2] = ends[:carried], starts, ends[carried:]
    order, continues = grouped(keys)
    is_end = (order < carried) | ((order - carried) & 1 == 1)
    request = np.where(order < carried, order, (order + carried) >> 1)
    after_end = continues[1:] & is_end[:-1]
    covered, before = np.flatnonzero(after_end & is_end[1:]), np.flatnonzero(after_end & ~is_end[1:])
    after = before + 1
    if len(covered):
        more = _nested_pairs(is_end, continues, covered)
        before, after = np.append(before, more[0]), np.append(after, more[1])
    previous, is_open, met = np.arange(len(ends)), np.ones(len(ends), bool), np.zeros(len(ends), bool)
    previous[request.take(after)] = extended = request.take(before)
    is_open[extended] = False
    met[request.take(covered)] = True
    return previous, is_open, met


def _nested_pairs(is_end: Array, continues: Array, covered: Array) -> tuple[Array, Array]:
    """Pair ends with starts as brackets pair, at the sectors where several runs wait."""
    group = np.cumsum(~continues)
    crowded = np.zeros(group[-1] + 1, bool)
    crowded[group.take(covered)] = True
    at = np.flatnonzero(crowded.take(group))
    opens = is_end.take(at)
    depth = np.cumsum(np.where(opens, 1, -1)) + ~opens
    order, same = grouped(group.take(at) * (2 * len(at) + 2) + depth)
    pairs = np.flatnonzero(same[1:] & opens.take(order[:-1]))
    return at.take(order.take(pairs)), at.take(order.take(pairs + 1))
