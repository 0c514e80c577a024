"""Ranks the workflows, or other groups, whose warp fill is under a threshold, largest first."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from ...core.answers.usage import Grouping, RankedRow, Ranking, SortKey, Unjudged, figures
from ...core.figures.metrics import GPU_UTIL, SM_ACTIVE, SM_OCCUPANCY, US_PER_HOUR
from ...core.figures.verdicts import LOW_WARP_FILL, Verdict, judge
from ..store.columns.fetching import Ints
from ..store.columns.groups import first_in_order
from ..store.columns.reading import read_rows
from ..store.columns.totals import GroupTotals, one_by_one
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.usage.sums import Selection
from .names import sole_name

FOOTER_ROWS = 3
_SM_COUNTERS = 1 << SM_ACTIVE | 1 << SM_OCCUPANCY


class RankingOptions(Struct, frozen=True, kw_only=True):
    by: Grouping = "workflow"
    below: float | None = LOW_WARP_FILL
    verdicts: tuple[Verdict, ...] = ()
    sort: SortKey = "gpu_hours"
    reverse: bool = False
    limit: int = 50
    offset: int = 0


def rank(connection: Connection, selection: Selection, period: Period, options: RankingOptions) -> Ranking:
    """Rank the selection's groups over a period."""
    return SummedGroups(connection, selection, period, options.by).ranking(options)


class SummedGroups:
    """The GPU time that each group held in a period, from which any number of rankings can be made."""

    def __init__(self, connection: Connection, selection: Selection, period: Period, by: Grouping) -> None:
        self._period, self._rows = period, read_rows(connection, selection, [period], by_job=by == "host")
        groups = self._rows.group(by)
        self._names, self._codes = self._rows.codes.vocabularies[by].names, groups.codes
        self._groups = groups.only(self._rows.held)
        self._totals = GroupTotals.of(self._rows, self._groups)
        self._all_us = sum(int(piece.sum()) for piece in self._rows.pieces("gpu_us"))  # held or not
        self._bound: Any = self._totals.warp_fill_bound

    @cached_property
    def _verdicts(self) -> Any:
        return judge(self._totals)

    def ranking(self, options: RankingOptions) -> Ranking:
        """Filter, order and page the groups."""
        totals, below = self._totals, options.below
        low = totals.gpu_us > 0 if below is None else self._bound < below
        saturated = np.zeros_like(low)
        if options.verdicts:
            listed = low & np.isin(self._verdicts, options.verdicts)
        else:
            saturated = saturated if below is None else low & (self._verdicts == "saturated")
            listed = low & ~saturated
        idle: Any = totals.idle_gpu_hours
        page, idle_above, largest_saturated = self._ranked_rows(
            self._ordered(listed, options.sort, options.offset + options.limit, options.reverse)[
                options.offset :
            ],
            self._ordered(~low & (idle > 0), "idle_gpu_hours", FOOTER_ROWS),
            self._ordered(saturated, "gpu_hours", FOOTER_ROWS),
        )
        unjudged = self._unjudged(below or LOW_WARP_FILL)
        return Ranking(
            **self._period.dates(),
            by=options.by,
            below=below,
            gpu_hours=self._all_us / US_PER_HOUR,
            held_gpu_hours=int(totals.gpu_us.sum()) / US_PER_HOUR,
            busy_gpu_hours=totals.all_hours_at_peak(GPU_UTIL),
            sm_active_gpu_hours=totals.all_hours_at_peak(SM_ACTIVE),
            warp_active_gpu_hours=totals.all_hours_at_peak(SM_OCCUPANCY),
            unjudged_gpu_hours=sum(entry.gpu_hours for entry in unjudged),
            unjudged=unjudged,
            origins=self._rows.origins(),
            total=int(np.count_nonzero(listed)),
            rows=page,
            idle_above_threshold=idle_above,
            saturated_total=int(np.count_nonzero(saturated)),
            saturated_gpu_hours=int(totals.gpu_us[saturated].sum()) / US_PER_HOUR,
            saturated=largest_saturated,
        )

    def _name(self, number: int) -> str:
        return self._names[self._codes.item(number)]

    def _ordered(self, chosen: Ints, sort: SortKey, count: int, reverse: bool = False) -> list[int]:
        """List the first groups by a figure, largest first, with unknown ones last either way."""
        if sort == "name":
            return first_in_order(np.flatnonzero(chosen), [], self._name, count, reverse=reverse)
        is_usual = sort in ("gpu_hours", "idle_gpu_hours")  # and so not worth working out every figure for
        values = getattr(self._totals, sort) if is_usual else figures(self._totals)[sort]
        sizes = np.fmax(-values if reverse else values, -np.inf)
        return first_in_order(np.flatnonzero(chosen), [sizes], self._name, count)

    def _unjudged(self, threshold: float) -> list[Unjudged]:
        """Sum the held time without counters, except where utilisation alone proves a group low."""
        places = np.flatnonzero(self._rows["measured"] & _SM_COUNTERS == 0)
        if not len(places):
            return []
        in_doubt = np.append(self._totals.has_counters | ~(self._bound < threshold), False)
        rows = self._rows.take(places[in_doubt.take(self._groups.of_rows.take(places))])
        kinds, times = rows.group("model", "cause"), Counter[tuple[str, str]]()
        models, causes = (rows.values(label, kinds.examples) for label in ("model", "cause"))
        for model, cause, gpu_us in sorted(
            zip(models, causes, kinds.sum(rows["gpu_us"]).tolist(), strict=True)
        ):
            times[model, cause or "no_counters"] += gpu_us
        return [
            Unjudged(model or None, cause, gpu_us / US_PER_HOUR)
            for (model, cause), gpu_us in times.most_common()
        ]

    def _ranked_rows(self, *lists: Sequence[int]) -> list[list[RankedRow]]:
        """Describe several lists of groups, which share none, in one pass."""
        numbers = np.array([number for each in lists for number in each], np.intp)
        places, groups = self._groups.picked(numbers)
        totals = self._totals.take(numbers)
        labels = self._rows.take(places).distinct(groups, "user", "team", "shared", "source", "origin")
        rows = (
            RankedRow(
                **own,
                name=self._name(number) or None,
                user=sole_name(names["user"]),
                team=sole_name(names["team"]),
                shared=any(names["shared"]),
                sources=sorted(names["source"] - {""}),
                origins=sorted(names["origin"]),
            )
            for number, own, names in zip(
                numbers.tolist(),
                one_by_one(figures(totals) | {"gpu_hours_share": totals.gpu_us / self._all_us}),
                labels,
                strict=True,
            )
        )
        return [[next(rows) for _ in each] for each in lists]
