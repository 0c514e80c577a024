"""Finds the fewest stored rows that add up to a period, and selects them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from ....core.intervals import cut
from ....core.times import MINUTE
from .definition import SUM, Conditions, Rollup, SumsTable
from .periods import FOREVER, Coverage, Period

_MOST_PROBES = 1500


class Tile(NamedTuple):
    """A part of a period, and the rows of one step that hold it."""

    table: sa.Table
    step: int
    start: int
    end: int
    coarse: bool = False  # the rows are coarse samples, of which only a share may lie inside


def tile(
    rollups: Sequence[Rollup], coverage: Coverage, period: Period, coarsest: int = FOREVER
) -> Iterator[Tile]:
    """Cover a period with the first of these rollups where it is complete, and the rest with the others.

    Coarse samples that a rollup leaves out get tiles of their own, up to the step `coarsest`.
    """
    start, end = period
    if start >= end or not rollups:
        return
    rollup, *others = rollups
    first, last = max(start + -start % rollup.step, coverage.complete_from(rollup)), end - end % rollup.step
    if first >= last:
        yield from tile(others, coverage, period, coarsest)
        return
    yield from tile(others, coverage, Period(start, first), coarsest)
    yield Tile(rollup.sums.table, rollup.step, first, last)
    if rollup.sums.coarse is not None:
        for step, (earliest, latest) in coverage.coarse.items():
            if rollup.step < step <= coarsest and earliest < last and first < latest:
                yield Tile(rollup.sums.coarse, step, max(first, earliest), min(last, latest), coarse=True)
    yield from tile(others, coverage, Period(last, end), coarsest)


def tiles_for(
    sums: SumsTable, coverage: Coverage, period: Period, step: int | None = None
) -> tuple[Tile, ...]:
    """Tile a period for a reader. With a step, no row reaches over a multiple of it."""
    rollups = [rollup for rollup in sums.readable() if (step or rollup.step) % rollup.step == 0]
    return tuple(tile(rollups, coverage, period)) or (Tile(sums.table, 0, 0, 0),)


def select_tiles(
    tiles: Sequence[Tile],
    names: Sequence[str],
    conditions: Callable[[sa.Table], Conditions],
    *,
    step: int | None = None,
    measured_bits: int = -1,
    probe: bool = False,
) -> sa.Subquery:
    """Select the named columns of the tiles' rows. With a step, `t` is rounded down to it.

    `probe` names each time in the query, which lets the primary key lead straight to a few label sets.
    """
    parts = []
    for each in tiles:
        columns, within = _coarse_rows(each, step) if each.coarse else _whole_rows(each, probe)
        if step:
            columns["t"] = columns["t"] - columns["t"] % step
        if "measured" in columns and measured_bits != -1:
            columns["measured"] = columns["measured"].op("&")(sa.literal_column(str(measured_bits)))
        of_step = [each.table.c.step == each.step] if "step" in each.table.c else []
        selected = sa.select(*(columns[name].label(name) for name in dict.fromkeys(names)))
        parts.append(selected.where(*conditions(each.table), *within, *of_step))
    return sa.union_all(*parts).subquery()


def _whole_rows(tile: Tile, probe: bool) -> tuple[dict[str, Any], Conditions]:
    t, times = tile.table.c.t, range(tile.start, tile.end, tile.step or 1)
    within = t.in_(times) if probe and len(times) <= _MOST_PROBES else t.between(tile.start, tile.end - 1)
    return dict(tile.table.c.items()), [within]


def _coarse_rows(tile: Tile, step: int | None) -> tuple[dict[str, Any], Conditions]:
    """Share each sample out by time, in the same whole numbers as `writing.cut_sample` does."""
    row, ends = tile.table.c, (sa.column(name, sa.BigInteger) for name in ("opens", "closes"))
    parts = sa.values(*ends, literal_binds=True).data(list(cut(tile.start, tile.end, step or FOREVER))).cte()
    opens, closes = parts.c.opens, parts.c.closes
    end = row.t + row.minutes * MINUTE
    before = sa.case((opens > row.t, (opens - row.t) // MINUTE), else_=0)
    through = sa.case((closes < end, (closes - row.t) // MINUTE), else_=row.minutes)
    columns = {
        name: column * through // row.minutes - column * before // row.minutes
        if column.info.get("merge") is SUM
        else column
        for name, column in row.items()
    }
    # The first two bound the search, whichever side of the join the database starts from.
    within = row.t.between(tile.start - tile.step, tile.end), row.t > opens - tile.step
    return columns | {"t": sa.cast(opens, sa.BigInteger)}, [*within, row.t < closes, end > opens]
