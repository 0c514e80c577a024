"""The ranking: groups under the warp-fill threshold, largest first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec import Struct

from ...core.answers.usage import Grouping, RankedRow, Ranking, SortKey, Unjudged, figures
from ...core.figures import metrics
from ...core.figures.metrics import US_PER_HOUR, Totals
from ...core.figures.verdicts import LOW_WARP_FILL, Verdict, judge
from ...core.wire.batch import Origin
from ..store.db.database import STATEMENTS_KEPT, fetch_all
from ..store.rollups.periods import Period
from ..store.usage.sums import Selection, by_label_set, regroup, usage_rows
from ..store.usage.tables import labelsets

IDLE_HOLDERS_SHOWN = 3
_BETWEEN = "\n"  # which no name holds
_SHORTCUTS: dict[SortKey, Callable[[Totals], Any]] = {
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
    __slots__ = ("rows", "totals", "uncounted")

    def __init__(self) -> None:
        self.totals = Totals()
        self.rows: list[tuple] = []
        self.uncounted: list[tuple[str, str, int]] = []

    def is_below(self, threshold: float) -> bool:
        bound = self.totals.warp_fill_bound
        return bound is not None and bound < threshold


class Summed(NamedTuple):
    """All that the database gives, from which any number of rankings of that grouping can be made."""

    period: Period
    groups: dict[str, _Group]
    held: Totals
    all_us: int
    origins: set[Origin]


@lru_cache(maxsize=STATEMENTS_KEPT)
def _query(rows: sa.Subquery, by: Grouping) -> sa.Select[*tuple[Any, ...]]:
    """A row or two for each group, however many label sets it has. A name is the only one if min equals max."""
    # A host seldom has a label set for long, so summing by both first would save nothing.
    summed, labels = rows if by == "host" else by_label_set(rows), labelsets.c
    uncounted = summed.c.sm_occupancy.is_(None)
    keys = [
        (summed.c.host if by == "host" else labels[by]).label("name"),
        (labels.workflow != sa.literal_column("''")).label("held"),
        labels.origin,
        *(sa.case((uncounted, labels[name])).label(f"uncounted_{name}") for name in ("model", "cause")),
    ]
    return regroup(
        summed,
        keys,
        *(end(labels[name]) for name in ("user", "team") for end in (sa.func.min, sa.func.max)),
        sa.func.max(labels.shared),
        sa.func.aggregate_strings(labels.source, _BETWEEN),
    )


def rank(connection: sa.Connection, selection: Selection, period: Period, options: RankingOptions) -> Ranking:
    return ranking_of(sum_groups(connection, selection, period, options.by), options)


def sum_groups(connection: sa.Connection, selection: Selection, period: Period, by: Grouping) -> Summed:
    groups: dict[str, _Group] = defaultdict(_Group)
    held, all_us, origins = Totals(), 0, set()
    stored = usage_rows(connection, selection, period, ["host"] if by == "host" else [])
    for row in fetch_all(connection, _query(stored, by)):
        name, is_held, origin, model, cause = row[:5]
        max_warps, gpu_us, *sums = row[-2 - metrics.RANKED :]
        all_us += gpu_us
        origins.add(origin)
        if is_held:
            group = groups[name]
            group.totals.add(gpu_us, sums, max_warps)
            group.rows.append(row)
            if model is not None:
                group.uncounted.append((model, cause or "no_counters", gpu_us))
    for group in groups.values():
        held.merge(group.totals)
    return Summed(period, groups, held, all_us, origins)


def ranking_of(summed: Summed, options: RankingOptions) -> Ranking:
    period, groups, held, all_us, origins = summed
    low = {name for name, group in groups.items() if options.below is None or group.is_below(options.below)}
    listed = [name for name in low if not options.verdicts or judge(groups[name].totals) in options.verdicts]
    page = _ordered(listed, groups, options.sort, options.reverse)[
        options.offset : options.offset + options.limit
    ]
    idle_above = [name for name in groups.keys() - low if groups[name].totals.idle_gpu_hours]
    unjudged = _unjudged(groups.values(), options.below or LOW_WARP_FILL)
    return Ranking(
        **period.dates(),
        by=options.by,
        below=options.below,
        gpu_hours=all_us / US_PER_HOUR,
        held_gpu_hours=held.gpu_hours,
        busy_gpu_hours=held.hours_at_peak(metrics.GPU_UTIL),
        sm_active_gpu_hours=held.hours_at_peak(metrics.SM_ACTIVE),
        warp_active_gpu_hours=held.hours_at_peak(metrics.SM_OCCUPANCY),
        unjudged_gpu_hours=sum(entry.gpu_hours for entry in unjudged),
        unjudged=unjudged,
        origins=sorted(origins),
        total=len(listed),
        rows=[_row(name, groups[name], all_us) for name in page],
        idle_above_threshold=[
            _row(name, groups[name], all_us)
            for name in _ordered(idle_above, groups, "idle_gpu_hours")[:IDLE_HOLDERS_SHOWN]
        ],
    )


def _ordered(names: list[str], groups: dict[str, _Group], sort: SortKey, reverse: bool = False) -> list[str]:
    """Figures run from the largest, with unknown ones last either way. Ties go by name, so pages are stable."""
    if sort == "name":
        return sorted(names, reverse=reverse)
    figure = _SHORTCUTS.get(sort, lambda totals: figures(totals)[sort])
    values = {name: figure(groups[name].totals) for name in sorted(names)}
    known = sorted(
        (name for name in values if values[name] is not None), key=values.__getitem__, reverse=not reverse
    )
    return known + [name for name in values if values[name] is None]


def _unjudged(groups: Iterable[_Group], threshold: float) -> list[Unjudged]:
    """Held time without counters, except where utilisation alone proves a group low."""
    times: Counter[tuple[str, str]] = Counter()
    for group in groups:
        if group.uncounted and (group.totals.active_warps is not None or not group.is_below(threshold)):
            for model, cause, gpu_us in group.uncounted:
                times[model, cause] += gpu_us
    return [
        Unjudged(model or None, cause, gpu_us / US_PER_HOUR) for (model, cause), gpu_us in times.most_common()
    ]


def _row(name: str, group: _Group, all_us: int) -> RankedRow:
    _, _, origins, _, _, min_users, max_users, min_teams, max_teams, shared, sources, *_ = zip(
        *group.rows, strict=True
    )
    return RankedRow(
        **figures(group.totals),
        name=name or None,
        gpu_hours_share=group.totals.gpu_us / all_us,
        user=only({*min_users, *max_users}),
        team=only({*min_teams, *max_teams}),
        shared=any(shared),
        sources=sorted(set(_BETWEEN.join(sources).split(_BETWEEN)) - {""}),
        origins=sorted(set(origins)),
    )


def only(names: set[str]) -> str | None:
    return next(iter(names)) or None if len(names) == 1 else None
