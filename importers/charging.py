"""Turns a recording's rows into batches: each row covers the time since its GPU's previous one."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise, repeat, zip_longest
from operator import itemgetter, lt, mul, sub
from statistics import median_low

from msgspec import Struct

from ..core.figures.metrics import US_PER_HOUR
from ..core.intervals import Interval, merged, outside
from ..core.text import clean_name
from ..core.wire.batch import FORMAT, MAX_ROWS, Batch, Span
from ..daemon.aggregate import MINUTE_US, MOST_ROWS_PER_INTERVAL, Aggregator
from .recording.layout import LABELS, OWNER
from .recording.names import charge_of, id_in, name_in
from .recording.reader import Cells, Row

GAP_STEPS = 10  # an interval this many times the usual step is a gap
LONGEST_STEP_US = 25 * US_PER_HOUR  # a day, even when clocks change
ROWS_PER_GPU = 32  # gathered between two rounds of charging
_LEAST_STEPS = 5  # to judge a GPU's own usual step by
_TIME = itemgetter(0)
_OWNER = slice(len(LABELS) - len(OWNER), None)


class OutOfOrder(Exception):
    """Says that a row is older than one that was already charged, so the caller has to sort them."""


class Tally(Struct):
    rows: int = 0
    loaded_us: int = 0
    unheld_us: int = 0
    stored_before_us: int = 0
    gap_us: int = 0
    loaded: Interval | None = None  # from the first row's minute to the last one's, in seconds


class _Host:
    """The batch that is being gathered for one host."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.sums = Aggregator(coarse=True)
        self.spans: list[Span] = []
        self.most_rows = 0

    def claim(self, gpu: str, start_ms: int, end_ms: int) -> None:
        if self.spans and (last := self.spans[-1]).end_ms == start_ms and last.gpu == gpu:
            last.end_ms = end_ms
        else:
            self.spans.append(Span(gpu, start_ms, end_ms))


class _Series:
    """One GPU's rows that are not charged yet."""

    def __init__(self, host: _Host, gpu: str, stored: list[Interval]) -> None:
        self.host, self.gpu, self.stored = host, gpu, stored
        self.rows: list[Row] = []
        self.charged_us: int | None = None
        self.step_us = 0

    def moments(self) -> list[int]:
        """List the last time that was charged, if any, and each distinct one since."""
        self.rows.sort(key=_TIME)
        times = list(dict.fromkeys(map(_TIME, self.rows)))
        if self.charged_us is None:
            return times
        if times[0] <= self.charged_us:
            raise OutOfOrder
        return [self.charged_us, *times]

    def take(self, moments: list[int]) -> tuple[list[int], list[Row]]:
        """Take the rows that end after the first of these moments, up to the last, with the start of each."""
        first, count = (bisect_right(self.rows, moments[at], key=_TIME) for at in (0, -1))
        rows, self.rows, self.charged_us = self.rows[first:count], self.rows[count:], moments[-1]
        if len(rows) == len(moments) - 1:
            return moments[:-1], rows
        rows, previous = list(_sharing(rows)), dict(zip(moments[1:], moments, strict=False))
        return [previous[row[0]] for row in rows], rows


class BatchMaker:
    """Turns rows into batches, leaving out the time that `stored` says the store has for a host's GPU."""

    def __init__(
        self, stored: Callable[[str, str], list[Interval]], default_host: str, default_workflow: str
    ) -> None:
        self._stored, self._default_host, self._default_workflow = stored, default_host, default_workflow
        self._hosts: dict[str, _Host] = {}
        self._series: dict[tuple[str, str], _Series] = {}
        self._by_cells: dict[Cells, _Series] = {}
        self._recent_steps: list[int] = []
        self.tally = Tally()

    def batches(self, blocks: Iterable[list[Row]]) -> Iterator[Batch]:
        gathered = 0
        for block in blocks:
            for row in block:
                (self._by_cells.get(row[1]) or self._open(row[1])).rows.append(row)
            self.tally.rows += len(block)
            gathered += len(block)
            if gathered >= ROWS_PER_GPU * len(self._series):
                yield from self._charge_all(final=False)
                gathered = 0
        yield from self._charge_all(final=True)

    def _open(self, cells: Cells) -> _Series:
        name, gpu = name_in(cells[0]) or clean_name(self._default_host), id_in(cells[1])
        if name not in self._hosts:
            self._hosts[name] = _Host(name)
        if (name, gpu) not in self._series:
            self._series[name, gpu] = _Series(self._hosts[name], gpu, self._stored(name, gpu))
        return self._by_cells.setdefault(cells, self._series[name, gpu])

    def _charge_all(self, *, final: bool) -> Iterator[Batch]:
        self._recent_steps = self._recent_steps[-1000:]
        ready: dict[_Host, list[tuple[_Series, list[int]]]] = {}
        for series in self._series.values():
            moments = series.moments()
            steps = list(map(sub, moments[1:], moments))
            if len(steps) >= _LEAST_STEPS:
                series.step_us = median_low(steps)
            elif not final:
                continue
            self._recent_steps += steps
            # The newest moment waits, since more rows for it may follow.
            ready.setdefault(series.host, []).append((series, moments if final else moments[:-1]))
        usual_us = median_low(self._recent_steps or [0])
        for host, group in ready.items():
            for series, moments in group:
                longest_us = min(GAP_STEPS * max(usual_us, series.step_us), LONGEST_STEP_US)
                yield from self._charge(series, *series.take(moments), longest_us)
            if host.spans:
                yield self._batch(host)

    def _charge(
        self, series: _Series, starts: list[int], rows: list[Row], longest_us: int
    ) -> Iterator[Batch]:
        if not rows:
            return
        host, ends = series.host, list(map(_TIME, rows))
        lengths = list(map(sub, ends, starts))
        gaps = [at for at, length in enumerate(lengths) if length > longest_us]
        self.tally.gap_us += sum(_gpu_us([lengths[at] for at in gaps], [rows[at][3] for at in gaps]))
        if series.stored:
            self._count_stored(series, starts, rows, longest_us)
        # So many rows at a time that what they become fits a batch.
        each_makes = min(max(lengths) // MINUTE_US, MOST_ROWS_PER_INTERVAL) + 2
        at_once = MAX_ROWS // 4 // each_makes
        stops = ends[at_once::at_once]
        for unbroken in outside(starts[0], ends[-1], merged((starts[at], ends[at]) for at in gaps)):
            for first_us, last_us in outside(*unbroken, series.stored):
                inside = dict.fromkeys(stops[bisect_right(stops, first_us) : bisect_left(stops, last_us)])
                for start_us, end_us in pairwise([first_us, *inside, last_us]):
                    within = slice(bisect_right(ends, start_us), bisect_left(starts, end_us))
                    self._add(series, start_us, end_us, starts[within], rows[within])
                    host.most_rows += len(rows[within]) * each_makes
                    if host.most_rows > MAX_ROWS // 2:
                        yield self._batch(host)

    def _add(self, series: _Series, start_us: int, end_us: int, starts: list[int], rows: list[Row]) -> None:
        ends, _, labels, shares, values = map(list, zip(*rows, strict=True))
        early, late = bisect_left(starts, start_us), bisect_right(ends, end_us)
        starts[:early], ends[late:] = [start_us] * early, [end_us] * (len(ends) - late)
        shared = map(lt, shares, repeat(1.0))
        charges = map(charge_of, repeat(self._default_workflow), repeat(series.gpu), labels, shared)
        gpu_us = _gpu_us(map(sub, ends, starts), shares)
        series.host.sums.extend(zip(charges, starts, ends, gpu_us, values, strict=True))
        series.host.claim(series.gpu, start_us // 1000, end_us // 1000)

    def _count_stored(self, series: _Series, starts: list[int], rows: list[Row], longest_us: int) -> None:
        for start_us, (end_us, _, _, share, _) in zip(starts, rows, strict=True):
            if end_us - start_us <= longest_us:
                fresh_us = sum(last - first for first, last in outside(start_us, end_us, series.stored))
                self.tally.stored_before_us += round((end_us - start_us - fresh_us) * share)

    def _batch(self, host: _Host) -> Batch:
        (charges, rows), spans, host.spans, host.most_rows = host.sums.drain(), host.spans, [], 0
        self.tally.loaded_us += sum(row.gpu_us for row in rows)
        if rows:
            first, last = self.tally.loaded or (rows[0].minute, rows[0].minute)
            starts = [row.minute for row in rows]
            self.tally.loaded = min(first, *starts), max(last, *starts)
        if unheld := {place for place, charge in enumerate(charges) if not charge.owner.workflow}:
            self.tally.unheld_us += sum(row.gpu_us for row in rows if row.charge in unheld)
        return Batch(
            version=FORMAT, host=host.name, origin="replayed", charges=charges, rows=rows, spans=spans
        )


def _gpu_us(lengths_us: Iterable[int], shares: Iterable[float]) -> Iterator[int]:
    return map(float.__round__, map(mul, lengths_us, shares))


def _sharing(rows: list[Row]) -> Iterator[Row]:
    """Share a GPU's interval between its rows of one moment, unless they are parts of one sample."""
    for _, group in groupby(rows, _TIME):
        distinct = _samples(list(dict.fromkeys(group)))
        whole = max(1.0, sum(row[3] for row in distinct))
        yield from ((*row[:3], row[3] / whole, row[4]) for row in distinct)


def _samples(rows: list[Row]) -> list[Row]:
    """Join the rows that give different metrics of one holder. One with no owner may give them for all."""
    if len(rows) == 1:
        return rows
    by_holder: dict[object, list[Row]] = {}
    for row in rows:
        samples = by_holder.setdefault((row[2][_OWNER], row[3]), [])
        at = next((at for at, other in enumerate(samples) if _agree(row, other)), len(samples))
        samples[at : at + 1] = [_joined(samples[at], row) if at < len(samples) else row]
    rows = [row for samples in by_holder.values() for row in samples]
    for part in rows:
        if part[3] == 1 and not any(part[2][_OWNER]) and (metrics := _known(part)):
            others = [row for row in rows if row is not part]
            if others and not any(metrics & _known(row) for row in others):
                return [_joined(row, part) for row in others]
    return rows


def _known(row: Row) -> set[int]:
    return {at for at, value in enumerate(row[4]) if value is not None}


def _agree(row: Row, other: Row) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(row[4], other[4], strict=False))


def _joined(row: Row, part: Row) -> Row:
    labels = tuple(ours or theirs for ours, theirs in zip(row[2], part[2], strict=True))
    values = tuple(theirs if ours is None else ours for ours, theirs in zip_longest(row[4], part[4]))
    return row[0], row[1], labels, row[3], values
