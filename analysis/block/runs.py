"""Find the sequential runs in one direction of one device, however many streams interleave."""

import numpy as np

from .columns import Array, grouped

MAX_RUNS = 2**16  # the most recently extended are kept


class Runs:
    """Counts the requests and sectors in sequential runs.

    A request that starts where a run ends extends it. A run of more than `persistence` counts in full.
    """

    def __init__(self, persistence: int) -> None:
        self._persistence = persistence
        self._ends = self._requests = self._sectors = np.zeros(0, np.int64)
        self._waiting: list[tuple[Array, Array]] = []
        self.streams = self.requests = self.sectors = 0

    def add(self, sector: Array, sectors: Array) -> None:
        """Queue requests, in issue order. They wait until they are worth a pass over the open runs."""
        self._waiting.append((sector, sectors))
        if 2 * sum(len(part) for part, _ in self._waiting) >= len(self._ends):
            self.settle()

    def settle(self) -> None:
        """Count the queued requests. Each open run enters as one long request, ahead of them."""
        if not self._waiting:
            return
        sector, sectors = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting = []
        ends = np.append(self._ends, sector + sectors)
        previous, is_open = _links(len(self._ends), sector, ends)
        head = previous
        while not np.array_equal(further := head.take(head), head):
            head = further
        requests = np.bincount(head, np.append(self._requests, np.ones(len(sector)))).astype(np.int64)
        totals = np.bincount(head, np.append(self._sectors, sectors)).astype(np.int64)
        self._count(self._requests, self._sectors, -1)
        self._count(requests, totals, 1)
        tails = np.flatnonzero(is_open)[-MAX_RUNS:]
        heads = head.take(tails)
        self._ends, self._requests, self._sectors = ends.take(tails), requests.take(heads), totals.take(heads)

    def _count(self, requests: Array, sectors: Array, sign: int) -> None:
        long = np.flatnonzero(requests > self._persistence)
        self.streams += sign * len(long)
        self.requests += sign * int(requests[long].sum())
        self.sectors += sign * int(sectors[long].sum())


def _links(carried: int, starts: Array, ends: Array) -> tuple[Array, Array]:
    """For each request, the one it continues (or itself), and whether its end is still waited for."""
    keys = np.empty(len(ends) + len(starts), np.int64)
    keys[:carried], keys[carried::2], keys[carried + 1 :: 2] = ends[:carried], starts, ends[carried:]
    order, continues = grouped(keys)
    is_end = (order < carried) | ((order - carried) & 1 == 1)
    request = np.where(order < carried, order, (order + carried) >> 1)
    linked = np.flatnonzero(continues[1:] & ~is_end[1:] & is_end[:-1])
    previous = np.arange(len(ends))
    previous[request.take(linked + 1)] = request.take(linked)
    is_open = np.zeros(len(ends), bool)
    is_open[request[is_end & ~np.append(continues[1:], False)]] = True
    return previous, is_open
