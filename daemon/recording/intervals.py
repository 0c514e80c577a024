"""Turns a recording's rows into batches: each row covers the time since its GPU's previous one."""

import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby, pairwise
from operator import itemgetter
from statistics import median_low
from typing import get_args

from msgspec import Struct

from ...core.batch import FORMAT, MAX_ROWS, Batch, Charge, Span
from ...core.records import Cause, Owner
from ...core.text import clean_name, from_spreadsheet_safe
from ...core.times import DAY
from ..aggregate import Aggregator
from .layout import LABELS, OWNER
from .reader import Row

GAP_STEPS = 10  # an interval this many times the usual step is a gap
LONGEST_STEP_MS = DAY * 1000
ROWS_PER_GPU = 32  # gathered before their usual step is judged
_LEAST_STEPS = 5
_CAUSES: dict[str, Cause] = {cause: cause for cause in get_args(Cause)}
_TIME = itemgetter(0)


class OutOfOrder(Exception):
    """A row is older than one that was already charged."""


class Tally(Struct):
    rows: int = 0
    loaded_us: int = 0
    unheld_us: int = 0
    stored_before_us: int = 0
    gap_us: int = 0


class _Host:
    def __init__(self, name: str, stored: list[Span]) -> None:
        self.name, self.stored = name, stored
        self.sums = Aggregator()
        self.spans: list[Span] = []

    def claim(self, gpu: str, start_ms: int, end_ms: int) -> None:
        if self.spans and (last := self.spans[-1]).end_ms == start_ms and last.gpu == gpu:
            last.end_ms = end_ms
        else:
            self.spans.append(Span(gpu, start_ms, end_ms))


class _Series:
    """One GPU's rows that are not charged yet."""

    def __init__(self, host: _Host, gpu: str) -> None:
        self.host, self.gpu = host, gpu
        self.stored = _merged((span.start_ms, span.end_ms) for span in host.stored if span.gpu in (gpu, ""))
        self.rows: list[Row] = []
        self.charged_ms: int | None = None
        self.step_ms = 0

    def steps(self) -> list[int]:
        self.rows.sort(key=_TIME)
        if self.charged_ms is not None and self.rows[0][0] <= self.charged_ms:
            raise OutOfOrder
        times = [*([] if self.charged_ms is None else [self.charged_ms]), *map(_TIME, self.rows)]
        steps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
        if len(steps) >= _LEAST_STEPS:
            self.step_ms = median_low(steps)
        return steps

    def take(self, final: bool) -> list[Row]:
        """The newest moment waits, since more rows for it may follow."""
        count = len(self.rows) if final else bisect_right(self.rows, self.rows[-1][0] - 1, key=_TIME)
        ready, self.rows = self.rows[:count], self.rows[count:]
        return ready if len(set(map(_TIME, ready))) == count else list(_sharing(ready))


class Charger:
    """`stored` gives the time that the store already has for a host."""

    def __init__(self, stored: Callable[[str], list[Span]], default_host: str, default_workflow: str) -> None:
        self._stored, self._default_host, self._default_workflow = stored, default_host, default_workflow
        self._hosts: dict[str, _Host] = {}
        self._series: dict[tuple[str, str], _Series] = {}
        self._by_cells: dict[tuple[str, str], _Series] = {}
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

    def _open(self, cells: tuple[str, str]) -> _Series:
        name, gpu = _text(cells[0]) or clean_name(self._default_host), _id(_text(cells[1]))
        if name not in self._hosts:
            self._hosts[name] = _Host(name, self._stored(name))
        if (name, gpu) not in self._series:
            self._series[name, gpu] = _Series(self._hosts[name], gpu)
        return self._by_cells.setdefault(cells, self._series[name, gpu])

    def _charge_all(self, *, final: bool) -> Iterator[Batch]:
        steps = [step for series in self._series.values() for step in series.steps()]
        self._recent_steps = self._recent_steps[-1000:] + steps
        usual_ms = median_low(self._recent_steps or [0])
        for series in self._series.values():
            longest_ms = min(GAP_STEPS * max(usual_ms, series.step_ms), LONGEST_STEP_MS)
            yield from self._charge(series, series.take(final), longest_ms)
        yield from (self._batch(host) for host in self._hosts.values() if host.spans)

    def _charge(self, series: _Series, rows: list[Row], longest_ms: int) -> Iterator[Batch]:
        host, gpu, end_ms = series.host, series.gpu, series.charged_ms
        start_ms, fresh = 0, []
        for moment_ms, _, labels, share, values in rows:
            if moment_ms != end_ms:
                if len(host.sums) + len(host.spans) > MAX_ROWS // 8:
                    yield self._batch(host)
                start_ms, end_ms = moment_ms if end_ms is None else end_ms, moment_ms
                fresh = (
                    _outside(start_ms, end_ms, series.stored) if 0 < end_ms - start_ms <= longest_ms else []
                )
                for piece in fresh:
                    host.claim(gpu, *piece)
            charge = _charge(gpu, labels, share < 1, self._default_workflow)
            left_ms = moment_ms - start_ms
            for first_ms, last_ms in fresh:
                left_ms -= last_ms - first_ms
                host.sums.add(
                    charge,
                    first_ms * 1000,
                    last_ms * 1000,
                    round((last_ms - first_ms) * 1000 * share),
                    values,
                )
            if left_ms > longest_ms:
                self.tally.gap_us += round(left_ms * 1000 * share)
            elif left_ms:
                self.tally.stored_before_us += round(left_ms * 1000 * share)
        series.charged_ms = end_ms

    def _batch(self, host: _Host) -> Batch:
        (charges, rows), spans, host.spans = host.sums.drain(), host.spans, []
        self.tally.loaded_us += sum(row.gpu_us for row in rows)
        self.tally.unheld_us += sum(row.gpu_us for row in rows if not charges[row.charge].owner.workflow)
        return Batch(
            version=FORMAT, host=host.name, origin="replayed", charges=charges, rows=rows, spans=spans
        )


def _sharing(rows: list[Row]) -> Iterator[Row]:
    """Rows of one GPU at one moment share its interval. A repeated row counts once."""
    for _, group in groupby(rows, _TIME):
        distinct = list(dict.fromkeys(group))
        whole = max(1.0, sum(row[3] for row in distinct))
        yield from ((*row[:3], row[3] / whole, row[4]) for row in distinct)


def _merged(intervals: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _outside(start: int, end: int, stored: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The parts of an interval that none of the sorted, separate `stored` ones covers."""
    pieces = []
    place = bisect_right(stored, start, key=itemgetter(1)) if stored else 0
    while place < len(stored) and stored[place][0] < end:
        if stored[place][0] > start:
            pieces.append((start, stored[place][0]))
        start = stored[place][1]
        place += 1
    return [*pieces, (start, end)] if start < end else pieces


def _text(cell: str) -> str:
    return clean_name(unicodedata.normalize("NFC", from_spreadsheet_safe(cell.strip())))


def _id(text: str) -> str:
    """A column of whole numbers with a gap in it comes back from pandas as 7.0."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


@lru_cache(maxsize=4096)
def _charge(gpu: str, labels: tuple[str, ...], shared: bool, default_workflow: str) -> Charge:
    cells = dict(zip(LABELS, map(_text, labels), strict=True))
    cells["job"] = _id(cells["job"])
    unnamed = f"{cells['user']}/(unnamed)" if cells["user"] else ""
    cells["workflow"] = cells["workflow"] or clean_name(default_workflow or cells["job"] or unnamed)
    cause = _CAUSES.get(cells["cause"].lower(), "")
    owner = Owner(**{name: cells[name] for name in OWNER})
    return Charge(gpu, owner, cells["model"], int(cells["max_warps"]), cells["source"].lower(), cause, shared)
