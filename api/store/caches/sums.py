"""Cache counts over a period: the query behind every cache figure, and what misses cost."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from ....core.wire.cache import TIERS, Tier
from ..rollups.periods import Period, read_coverage
from ..rollups.tiling import select_tiles, tiles_for
from ..usage.sums import Selection
from ..usage.tables import labelsets
from .rows import CACHE_SUMS, cache_ranks

Sums = Mapping[Any, Any]  # a row of `summed`


class Scope(NamedTuple):
    selection: Selection
    rank: int | None = None

    def on(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        """Give the conditions on a table's rows.

        Counters belong to no GPU model. Naming the label sets lets the primary key serve.
        """
        conditions = replace(self.selection, model=None).on_rows(table)
        conditions.append(table.c.labels.in_(sa.select(labelsets.c.id).where(labelsets.c.max_warps == 0)))
        return conditions if self.rank is None else [*conditions, table.c.rank == self.rank]


def rows_in(
    connection: sa.Connection, table: sa.Table, scope: Scope, period: Period, step: int | None = None
) -> sa.Subquery:
    """Select the fewest stored rows that tile the period. With a step in seconds, `t` is rounded down to it."""
    sums = next(sums for sums in CACHE_SUMS if sums.table is table)
    tiles = tiles_for(sums, read_coverage(connection), period, step)
    return select_tiles(tiles, table.columns.keys(), scope.on, step=step)


def summed(rows: sa.Subquery, table: sa.Table, keys: Sequence[str]) -> sa.Select[Any]:
    """Sum by some keys as floats, which are exact up to 9e15 and cannot overflow."""
    amounts = [column.name for column in table.columns if not column.primary_key]
    groups = [rows.c[key] for key in keys]
    sums = (sa.func.sum(sa.cast(rows.c[name], sa.Double)).label(name) for name in amounts)
    return sa.select(*groups, *sums).group_by(*groups)


def tier_counts(sums: Sequence[Sums]) -> dict[Tier, tuple[int, int]]:
    """Add up the hits and misses of the tiers that reported."""
    return {
        tier: (
            round(sum(row[f"{tier}_hits"] for row in known)),
            round(sum(row[f"{tier}_misses"] for row in known)),
        )
        for tier in TIERS
        if (known := [row for row in sums if row[f"{tier}_hits"] is not None])
    }


def hit_rate(counts: tuple[int, int] | None) -> float | None:
    return counts[0] / sum(counts) if counts and sum(counts) else None


def miss_time_share(sums: Sequence[Sums]) -> float | None:
    waits = [row["miss_us"] for row in sums if row["miss_us"] is not None]
    elapsed_us = sum(row["elapsed_us"] or 0 for row in sums)
    return min(1.0, sum(waits) / elapsed_us) if waits and elapsed_us else None


class MissCost(NamedTuple):
    miss_rate: float  # in the first tier
    time_share: float | None  # of the reporting ranks' time; unknown if they time no "miss" stage


def miss_cost(connection: sa.Connection, selection: Selection, period: Period) -> MissCost | None:
    """Work out what cache misses cost. None if the selection reported no lookups in the period."""
    rows = rows_in(connection, cache_ranks, Scope(selection), period)
    sums = connection.execute(summed(rows, cache_ranks, [])).mappings().all()
    rate = hit_rate(next(iter(tier_counts(sums).values()), None))
    return None if rate is None else MissCost(1 - rate, miss_time_share(sums))
