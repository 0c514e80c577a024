"""Finds workflows' fixes and regressions, and works out what they save."""

import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from ....core.answers.changes import Change, Saving
from ....core.figures.changes import WINDOW_DAYS, Shift, find_shifts
from ....core.figures.metrics import (
    DRAM_ACTIVE,
    GPU_UTIL,
    SM_ACTIVE,
    TENSOR_ACTIVE,
    US_PER_HOUR,
    Judged,
)
from ....core.figures.prices import price_per_hour
from ....core.records import UNATTRIBUTED
from ....core.rules import Rules
from ....core.times import DAY, MINUTE, WEEK, to_datetime
from ....core.wire.naming import IMPORTED
from ...store.columns.fetching import Ints
from ...store.columns.groups import Groups
from ...store.columns.rows import Rows
from ...store.db.database import Connection
from ...store.rollups.periods import FOREVER, Period, on_boundaries, read_horizon
from ...store.usage.sums import Among, Selection
from ..names import sole_name
from .accounts import Books

LOOK_AROUND_S = 3 * WEEK
MOST_DAYS = 180
LEAST_HOURS_A_DAY = 0.25
LEAST_CHANGE = {"recoverable_share": 0.1, "flop_util": 0.05}

Figure = Literal["recoverable_share", "flop_util"]
_KEYS = ("workflow", "user", "team", "cluster", "model", "source", "origin")
_DECIDING = sum(1 << metric for metric in (GPU_UTIL, SM_ACTIVE, TENSOR_ACTIVE, DRAM_ACTIVE))


class _Way(NamedTuple):
    """How some time was measured. Figures from two ways differ even where the job does not."""

    model: str
    source: str
    origin: str
    known: int  # a bit for each of the counters that decide a state
    step_size: int

    def refines(self, old: "_Way") -> bool:
        """Say whether it sees all the waste that an import's way did. Shorter steps and SM activity only find more."""
        had_sm_activity, lost = old.known >> SM_ACTIVE & 1, old.known & ~self.known
        more = self.known == old.known or not (had_sm_activity or lost)
        finer = old.source == IMPORTED and more and self.step_size <= old.step_size
        return self == old or (self.model == old.model and finer)


class _Part(NamedTuple):
    t: int
    workflow: str
    user: str
    team: str
    cluster: str
    way: _Way
    judged: Judged


class _Parts:
    """The time that has a state and a known holder, summed by owner, day and way of measuring."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows = rows.take(np.flatnonzero(~rows.named("workflow", ["", UNATTRIBUTED.workflow])))
        parts = rows.group(*_KEYS, "measured", "t")
        self._examples = parts.examples
        self._judged: Any = Judged._make(parts.sum(*rows.pieces(name)) for name in Judged._fields)
        self._known = rows["measured"].take(parts.examples) & _DECIDING
        # A step that jitters by a minute is still the same step.
        minutes = np.maximum(parts.max(*rows.pieces("judged_minutes")), 1)
        self._step_sizes = np.rint(np.log(minutes) / np.log(1.2)).astype(int)

    def listed(self, chosen: Ints | bool = True) -> list[_Part]:
        places = np.flatnonzero(chosen & (self._judged.known_us > 0))
        sums = zip(*(column.take(places).tolist() for column in self._judged), strict=True)
        return [
            _Part(t, workflow, user, team, cluster, _Way(model, source, origin, known, step_size), judged)
            for (workflow, user, team, cluster, model, source, origin, t), known, step_size, judged in zip(
                self._rows.records(self._examples.take(places), *_KEYS, "t"),
                self._known.take(places).tolist(),
                self._step_sizes.take(places).tolist(),
                map(Judged._make, sums),
                strict=True,
            )
        ]

    def of_changing_owners(self) -> Ints:
        """Flag the parts of owners with two days that differ enough. Most have none, and need no closer look."""
        owner, model, source = (
            self._rows.group(*labels).of_rows.take(self._examples)
            for labels in (("workflow", "user"), ("model",), ("source", "origin"))
        )
        day = self._rows["t"].take(self._examples) // DAY
        by_model = Groups.by(owner, model)
        by_way = Groups.by(by_model.of_rows, source, self._known, self._step_sizes)
        changing = np.zeros(len(owner), bool)
        tests: list[tuple[Groups, Figure]] = [
            (by_way, "recoverable_share"),
            (by_way, "flop_util"),
            (by_model, "recoverable_share"),
        ]
        for alike, figure in tests:
            days = Groups.by(alike.of_rows, day - day.min(initial=FOREVER))
            amount, us = map(days.sum, _amount_and_time(self._judged, figure))
            series = alike.take(days.examples).only(us >= LEAST_HOURS_A_DAY * US_PER_HOUR)
            differs = series.spread(amount / np.maximum(us, 1)) > LEAST_CHANGE[figure] - 1e-9
            changing[owner.take(alike.examples[differs])] = True
        return changing.take(owner)


def find_changes(
    connection: Connection, rules: Rules, selection: Selection, period: Period, workflows: Collection[str]
) -> list[Change]:
    """List the fixes and regressions of these workflows whose day lies in the period, largest first."""
    end = min(period.end, int(time.time()) + MINUTE)
    start = max(period.start, end - MOST_DAYS * DAY) // DAY * DAY
    around = Period(max(0, start - LOOK_AROUND_S), (end + LOOK_AROUND_S) // DAY * DAY)
    books = Books(connection, rules, Among.of(selection, workflows), around, step=DAY)
    summed, found = _Parts(books.rows.take(np.flatnonzero(books.reason == 0))), []
    by_owner: dict[tuple[str, str], list[_Part]] = defaultdict(list)
    for part in summed.listed(summed.of_changing_owners()):
        by_owner[part.workflow, part.user].append(part)
    for (workflow, _), parts in by_owner.items():
        shares = list(_changes(rules, workflow, parts, "recoverable_share"))
        # One change often moves both figures.
        found += shares + [
            change
            for change in _changes(rules, workflow, parts, "flop_util")
            if all(abs((change.day - other.day).days) > 2 for other in shares)
        ]
    inside = (
        change for change in found if to_datetime(start).date() <= change.day <= to_datetime(end - 1).date()
    )
    return sorted(inside, key=lambda change: (-abs(change.weekly_gpu_hours), change.workflow, change.day))


def _amount_and_time(judged: Judged, figure: Figure) -> tuple[Any, Any]:
    if figure == "flop_util":
        return judged.flop_us, judged.flop_known_us
    return judged.recoverable_us, judged.known_us


def _shifts(parts: Sequence[_Part], figure: Figure, alike: str) -> Iterator[tuple[Shift, Period, int]]:
    """Give each lasting change with its whole stretch and its day, among parts that agree in the attribute `alike`."""
    sums: dict[tuple[int, Hashable], list[int]] = defaultdict(lambda: [0, 0])
    for part, way in zip(parts, map(attrgetter(alike), parts), strict=True):
        (amount, us), both = _amount_and_time(part.judged, figure), sums[part.t, way]
        both[0] += amount
        both[1] += us
    days: dict[int, dict[Hashable, tuple[float, float]]] = {}
    for (t, way), (amount, us) in sorted(sums.items(), key=lambda item: item[0][0]):
        if us >= LEAST_HOURS_A_DAY * US_PER_HOUR:
            days.setdefault(t, {})[way] = amount / us, us / US_PER_HOUR
    times = list(days)
    for shift in find_shifts(list(days.values()), LEAST_CHANGE[figure]):
        yield shift, Period(times[shift.start], times[shift.end - 1] + DAY), times[shift.place]


def _sides(parts: Sequence[_Part], whole: Period, day: int) -> tuple[list[_Part], list[_Part]]:
    return [p for p in parts if whole.start <= p.t < day], [p for p in parts if day <= p.t < whole.end]


def _fell_for_sure(earlier: Sequence[_Part], later: Sequence[_Part]) -> bool:
    """Say whether less waste can be believed although the measuring changed, as it does in an import's first days."""
    old, new = ({part.way for part in side} for side in (earlier, later))
    if not all(way.refines(other) for way in new for other in old):
        return False
    if len({way.source for way in old | new}) == 1:
        return True
    # A daemon may know fewer idle GPUs' owners than the exporter did, so the GPUs in use must have gained.
    return _spare_share(earlier) - _spare_share(later) >= LEAST_CHANGE["recoverable_share"]


def _spare_share(parts: Sequence[_Part]) -> float:
    judged = [part.judged for part in parts]
    return sum(each.spare_us for each in judged) / max(
        1, sum(each.working_us + each.underfed_us for each in judged)
    )


def _changes(rules: Rules, workflow: str, parts: Sequence[_Part], figure: Figure) -> Iterator[Change]:
    found = list(_shifts(parts, figure, "way"))
    if figure == "recoverable_share" and len({part.way for part in parts}) > 1:
        found += [
            (shift, whole, day)
            for shift, whole, day in _shifts(parts, figure, "way.model")
            if shift.after < shift.before
            and all(abs(day - other) >= WINDOW_DAYS * DAY for *_, other in found)
            and _fell_for_sure(*_sides(parts, whole, day))
        ]
    for shift, whole, day in found:
        first, end, (earlier, later) = whole.start, whole.end, _sides(parts, whole, day)
        weekly = _hours(earlier) * WEEK / (day - first), _hours(later) * WEEK / (min(end, time.time()) - day)
        hours = _hours_saved(figure, shift.before, shift.after, *weekly)
        per_hour = _mean_price(rules, later, end - 1)
        yield Change(
            workflow=workflow,
            user=sole_name({part.user for part in later}),
            team=sole_name({part.team for part in later}),
            kind="fix" if (shift.after > shift.before) == (figure == "flop_util") else "regression",
            day=to_datetime(day).date(),
            figure=figure,
            before=shift.before,
            after=shift.after,
            weekly_gpu_hours=hours,
            weekly_cost=None if per_hour is None else per_hour * hours,
        )


def _hours(parts: Sequence[_Part]) -> float:
    return sum(part.judged.known_us for part in parts) / US_PER_HOUR


def _hours_saved(
    figure: Figure, before: float, after: float, hours_before: float, hours_after: float
) -> float:
    """Give the hours that the same work takes less, so that neither running more nor running less is a saving."""
    old, new = (before, after) if figure == "flop_util" else (1 - before, 1 - after)
    if new <= old:
        return hours_after * (new / old - 1) if old > 0 else 0.0
    saved = min(hours_before * (1 - old / new), hours_after * (new / old - 1) if old > 0 else hours_before)
    if figure == "flop_util":
        return saved
    return min(saved, hours_before * before - min(hours_before, hours_after) * after)


def _mean_price(rules: Rules, parts: Sequence[_Part], moment: int) -> float | None:
    prices = [price_per_hour(rules.price, part.way.model, part.cluster, moment) for part in parts]
    if None in prices or not parts:
        return None
    return sum((price or 0) * _hours([part]) for price, part in zip(prices, parts, strict=True)) / _hours(
        parts
    )


def saving_between(
    connection: Connection, rules: Rules, selection: Selection, before: Period, after: Period, ran: Period
) -> Saving | None:
    """Compare the recoverable hours of equally long times next to a change. None if either is empty."""
    length = min(before.end - max(before.start, ran.start), min(after.end, ran.end) - after.start)
    horizon = read_horizon(connection)
    # Load follows the day and the week, so whole ones are compared, or else the same hours of the day.
    length -= length % (
        WEEK if length >= WEEK else DAY if length >= DAY else horizon.finest_at(max(0, before.end - DAY))
    )
    if length <= 0:
        return None
    start = before.end - length
    same_hours = after.start - DAY * -((before.end - length - after.start) // DAY)
    if length < DAY and same_hours >= max(before.start, ran.start):
        start = same_hours
    periods = [on_boundaries(first, first + length, horizon) for first in (start, after.start)]
    sides = [Books(connection, rules, selection, period) for period in periods]
    old, new = (side.without_exemptions().total() for side in sides)  # one that begins or ends saves nothing
    if not (old.gpu_us and new.gpu_us):
        return None
    earlier, later = (_Parts(side.rows).listed() for side in sides)
    alike = {part.way for part in earlier} & {part.way for part in later}
    comparable = all(
        _hours([part for part in side if part.way in alike]) >= 0.9 * account.gpu_hours
        for side, account in ((earlier, old), (later, new))
    )
    earlier_share, later_share = (each.recoverable_us / each.gpu_us for each in (old, new))
    if earlier and later and later_share < earlier_share and _fell_for_sure(earlier, later):
        comparable = _hours(earlier) >= 0.9 * old.gpu_hours and _hours(later) >= 0.9 * new.gpu_hours
    hours = (
        _hours_saved("recoverable_share", earlier_share, later_share, old.gpu_hours, new.gpu_hours)
        if comparable
        else None
    )
    per_hour = _mean_price(rules, later, periods[1].end - 1)
    return Saving(
        length_s=length,
        before_gpu_hours=old.recoverable_gpu_hours,
        after_gpu_hours=new.recoverable_gpu_hours,
        gpu_hours=hours,
        cost=None if hours is None or per_hour is None else hours * per_hour,
        currency=rules.currency,
    )
