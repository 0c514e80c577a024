"""Ranks the workflows, or other groups, whose warp fill is under a threshold, largest first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from ...core.answers.usage import Grouping, RankedRow, Ranking, SortKey, Unjudged, figures
from ...core.figures import metrics
from ...core.figures.metrics import US_PER_HOUR, Totals
from ...core.figures.verdicts import LOW_WARP_FILL, Verdict, judge
from ...core.wire.batch import Origin
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.usage.groups import GroupPart, group_parts
from ..store.usage.sums import Selection
from .names import sole_name

FOOTER_ROWS = 3
# The usual sort keys, without working out every figure of every group.
_QUICK_FIGURES: dict[SortKey, Callable[[Totals], Any]] = {
    "gpu_hours": lambda totals: totals.gpu_us,
    "idle_gpu_hours": lambda totals: totals.idle_gpu_hours,
}


class RankingOptions(Struct, frozen=True, kw_only=True):
    by: Grouping = "workflow"
    below: float | None = LOW_WARP_FILL
    verdicts: tuple[Verdict, ...] = ()
    sort: SortKey = "gpu_hours"
    reverse: bool = False
    limit: int = 50
    offset: int = 0


class _Group:
    __slots__ = ("parts", "totals", "uncounted")

    def __init__(self) -> None:
        self.totals = Totals()
        self.parts: list[GroupPart] = []
        self.uncounted: list[GroupPart] = []  # those without SM counters

    @property
    def has_counters(self) -> bool:
        return any(
            self.totals.level(index) is not None for index in (metrics.SM_ACTIVE, metrics.SM_OCCUPANCY)
        )

    def is_below(self, threshold: float) -> bool:
        bound = self.totals.warp_fill_bound
        return bound is not None and bound < threshold


class SummedGroups(NamedTuple):
    """A period's sums under one grouping, from which any number of rankings can be made."""

    period: Period
    groups: dict[str, _Group]
    held: Totals
    all_us: int  # GPU time, held or not
    origins: set[Origin]


def rank(connection: Connection, selection: Selection, period: Period, options: RankingOptions) -> Ranking:
    """Rank the selection's groups over a period."""
    return ranking_of(sum_groups(connection, selection, period, options.by), options)


def sum_groups(connection: Connection, selection: Selection, period: Period, by: Grouping) -> SummedGroups:
    """Add up the GPU time that each group held in the period."""
    groups: dict[str, _Group] = defaultdict(_Group)
    held, all_us, origins = Totals(), 0, set()
    for part in group_parts(connection, selection, period, by):
        all_us += part.gpu_us
        origins.add(part.origin)
        if part.held:
            group = groups[part.name]
            group.totals.add(part.gpu_us, part.sums, part.max_warps)
            group.parts.append(part)
            if part.uncounted_model is not None:
                group.uncounted.append(part)
    for group in groups.values():
        held.merge(group.totals)
    return SummedGroups(period, groups, held, all_us, origins)


def ranking_of(summed: SummedGroups, options: RankingOptions) -> Ranking:
    """Filter, order and page groups that are already summed."""
    groups, held, all_us = summed.groups, summed.held, summed.all_us
    low = {name for name, group in groups.items() if options.below is None or group.is_below(options.below)}
    saturated = set()
    if options.verdicts:
        listed = [name for name in low if judge(groups[name].totals) in options.verdicts]
    else:
        saturated = {
            name for name in low if options.below is not None and judge(groups[name].totals) == "saturated"
        }
        listed = list(low - saturated)
    ordered = _ordered(listed, groups, options.sort, options.reverse)
    page = ordered[options.offset : options.offset + options.limit]
    idle_above = [name for name in groups.keys() - low if groups[name].totals.idle_gpu_hours]
    unjudged = _unjudged(groups.values(), options.below or LOW_WARP_FILL)
    return Ranking(
        **summed.period.dates(),
        by=options.by,
        below=options.below,
        gpu_hours=all_us / US_PER_HOUR,
        held_gpu_hours=held.gpu_hours,
        busy_gpu_hours=held.hours_at_peak(metrics.GPU_UTIL),
        sm_active_gpu_hours=held.hours_at_peak(metrics.SM_ACTIVE),
        warp_active_gpu_hours=held.hours_at_peak(metrics.SM_OCCUPANCY),
        unjudged_gpu_hours=sum(entry.gpu_hours for entry in unjudged),
        unjudged=unjudged,
        origins=sorted(summed.origins),
        total=len(listed),
        rows=[_row(name, groups[name], all_us) for name in page],
        idle_above_threshold=[
            _row(name, groups[name], all_us)
            for name in _ordered(idle_above, groups, "idle_gpu_hours")[:FOOTER_ROWS]
        ],
        saturated_total=len(saturated),
        saturated_gpu_hours=sum(groups[name].totals.gpu_us for name in saturated) / US_PER_HOUR,
        saturated=[
            _row(name, groups[name], all_us)
            for name in _ordered(list(saturated), groups, "gpu_hours")[:FOOTER_ROWS]
        ],
    )


def _ordered(names: list[str], groups: dict[str, _Group], sort: SortKey, reverse: bool = False) -> list[str]:
    """Sort by a figure, largest first, with unknown ones last either way. Ties go by name, so pages are stable."""
    if sort == "name":
        return sorted(names, reverse=reverse)
    figure = _QUICK_FIGURES.get(sort, lambda totals: figures(totals)[sort])
    values = {name: figure(groups[name].totals) for name in sorted(names)}
    known = sorted(
        (name for name in values if values[name] is not None), key=values.__getitem__, reverse=not reverse
    )
    return known + [name for name in values if values[name] is None]


def _unjudged(groups: Iterable[_Group], threshold: float) -> list[Unjudged]:
    """Sum the held time without counters, except where utilisation alone proves a group low."""
    times: Counter[tuple[str | None, str]] = Counter()
    for group in groups:
        if group.uncounted and (group.has_counters or not group.is_below(threshold)):
            for part in group.uncounted:
                times[part.uncounted_model, part.uncounted_cause or "no_counters"] += part.gpu_us
    return [
        Unjudged(model or None, cause, gpu_us / US_PER_HOUR) for (model, cause), gpu_us in times.most_common()
    ]


def _row(name: str, group: _Group, all_us: int) -> RankedRow:
    users, teams, sources, origins, shared = set(), set(), set(), set(), False
    for part in group.parts:
        users.update((part.first_user, part.last_user))
        teams.update((part.first_team, part.last_team))
        sources.update(part.sources)
        origins.add(part.origin)
        shared = shared or bool(part.shared)
    return RankedRow(
        **figures(group.totals),
        name=name or None,
        gpu_hours_share=group.totals.gpu_us / all_us,
        user=sole_name(users),
        team=sole_name(teams),
        shared=shared,
        sources=sorted(sources - {""}),
        origins=sorted(origins),
    )
