"""Finds workflows' fixes and regressions, and works out what they save."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from ....core.answers.changes import Change, Saving
from ....core.figures.changes import WINDOW_DAYS, Shift, find_shifts
from ....core.figures.metrics import (
    DRAM_ACTIVE,
    GPU_UTIL,
    RANKED,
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
from ...store.db.database import Connection
from ...store.rollups.periods import Period, on_boundaries, read_horizon
from ...store.usage.sums import Among, Selection, grouped_sums
from ..names import sole_name
from .accounts import Books, Exemptions

LOOK_AROUND_S = 3 * WEEK
MOST_DAYS = 180
LEAST_HOURS_A_DAY = 0.25
LEAST_SHARE_CHANGE = 0.1
LEAST_FLOP_CHANGE = 0.05

Figure = Literal["recoverable_share", "flop_util"]
_KEYS = ("workflow", "user", "team", "cluster", "model", "source", "origin")
_DECIDING = (GPU_UTIL, SM_ACTIVE, TENSOR_ACTIVE, DRAM_ACTIVE)


class _Way(NamedTuple):
    """How some time was measured. Figures from two ways differ even where the job does not."""

    model: str
    source: str
    origin: str
    known: frozenset[int]  # of the counters that decide a state
    step_size: int

    def refines(self, old: "_Way") -> bool:
        """Say whether it sees all the waste that an import's way did. Shorter steps and SM activity only find more."""
        more = self.known == old.known or (SM_ACTIVE not in old.known and self.known > old.known)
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


def _parts(
    connection: Connection, selection: Selection, period: Period, step: int | None
) -> dict[str, list[_Part]]:
    """Read the time that has a state, by workflow."""
    parts: dict[str, list[_Part]] = defaultdict(list)
    keys = (*_KEYS, "t") if step else _KEYS
    for names, _, sums, _ in grouped_sums(connection, selection, period, keys, step=step):
        workflow, user, team, cluster, model, source, origin, *t = names
        judged = Judged._make(sums[RANKED:-1])
        if workflow not in ("", UNATTRIBUTED.workflow) and judged.known_us:
            known = frozenset([index for index in _DECIDING if sums[index] is not None])
            # A step that jitters by a minute is still the same step.
            way = _Way(model, source, origin, known, step_size=round(math.log(sums[-1] or 1, 1.2)))
            parts[workflow].append(_Part(t[0] if t else 0, workflow, user, team, cluster, way, judged))
    return parts


def find_changes(
    connection: Connection, rules: Rules, selection: Selection, period: Period, workflows: Collection[str]
) -> list[Change]:
    """List the fixes and regressions of these workflows whose day lies in the period, largest first."""
    end = min(period.end, int(time.time()) + MINUTE)
    start = max(period.start, end - MOST_DAYS * DAY) // DAY * DAY
    around = Period(max(0, start - LOOK_AROUND_S), (end + LOOK_AROUND_S) // DAY * DAY)
    exemptions, found = Exemptions(connection, rules, around, selection.user), []
    by_owner: dict[tuple[str, str], list[_Part]] = defaultdict(list)
    for workflow, parts in _parts(connection, Among.of(selection, workflows), around, DAY).items():
        for part in parts:
            if not exemptions.covering(part, None, part.t):
                by_owner[workflow, part.user].append(part)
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


def _amount_and_time(judged: Judged, figure: Figure) -> tuple[int, int]:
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
    least = LEAST_FLOP_CHANGE if figure == "flop_util" else LEAST_SHARE_CHANGE
    for shift in find_shifts(list(days.values()), least):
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
    return _spare_share(earlier) - _spare_share(later) >= LEAST_SHARE_CHANGE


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
    # An exemption that begins or ends saves nothing.
    old, new = (
        Books(connection, rules, selection, period).without_exemptions().total() for period in periods
    )
    if not (old.gpu_us and new.gpu_us):
        return None
    earlier, later = (
        _parts(connection, selection, period, None).get(selection.workflow or "", []) for period in periods
    )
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
