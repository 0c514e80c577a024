"""Declares a table of sums and the steps that it is kept at. Writing, tiling, expiry and backfill follow from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from ....core.times import DAY, HOUR, MINUTE
from ..db.upsert import ADD, GREATEST, LEAST

Keep = Literal["minutes", "hours", "forever"]  # as long as `keep_minutes`, as `keep_hours`, or with no end
Conditions = Sequence[sa.ColumnElement[bool]]

FIVE_MINUTES = 5 * MINUTE
# A sample that is longer than a minute is filed under the first of these steps that it fits in. It is
# left out of finer rollups, whose readers take their share of it from the coarse table instead.
COARSE_STEPS: Mapping[int, Keep] = {FIVE_MINUTES: "minutes", HOUR: "minutes", DAY: "hours"}


class Merge(NamedTuple):
    """How several rows' values of one column become one, in an upsert and in memory."""

    sql: str
    of_known: Callable[[Sequence[Any]], int]


SUM = Merge(ADD, sum)  # the key says whether a sum is known
MINIMUM = Merge(f"COALESCE({LEAST}, {{new}})", min)
MAXIMUM = Merge(GREATEST, max)


def amounts(merge: Merge, *names: str, kind: type[sa.Integer] = sa.BigInteger) -> list[sa.Column]:
    """Make the columns that a table of sums adds up."""
    return [sa.Column(name, kind, info={"merge": merge}) for name in names]


def merges_of(table: sa.Table) -> dict[str, Merge]:
    return {column.name: column.info["merge"] for column in table.columns if not column.primary_key}


@dataclass(eq=False)
class SumsTable:
    """A table whose rows each hold the sums of `step` seconds from `t`. With only one step, it has no such column.

    Each step is a multiple of every step in `COARSE_STEPS` that is not longer than it.
    """

    table: sa.Table
    steps: Mapping[int, Keep]
    # A table with all of this one's columns, which serves the periods that these steps cannot.
    source: "SumsTable | None" = None
    # Samples longer than a minute, with `step`, `t`, `minutes` and all of this table's columns.
    coarse: sa.Table | None = None
    # The bits of a source's `measured` that this table has sums for.
    measured_bits: int = -1
    # The values that the primary key starts with, where it has a column before `step` and `t`.
    key_prefixes: Callable[[sa.Connection], Sequence[Mapping[str, int]]] = lambda _: [{}]

    def rollups(self) -> list["Rollup"]:
        """List this table's rollups, longest step first."""
        return [Rollup(self, step) for step in sorted(self.steps, reverse=True)]

    def readable(self) -> Iterator["Rollup"]:
        """Yield every rollup that has this table's sums, in the order in which a reader prefers them."""
        yield from self.rollups()
        if self.source:
            yield from self.source.readable()


class Rollup(NamedTuple):
    """The rows of one table at one step."""

    sums: SumsTable
    step: int

    @property
    def name(self) -> str:
        return f"{self.sums.table.name}/{self.step}"

    @property
    def keep(self) -> Keep:
        return self.sums.steps[self.step]

    def conditions(self, prefix: Mapping[str, int] | None = None) -> list[sa.ColumnElement[bool]]:
        """Pick this rollup's rows, or those of them under one of the table's `key_prefixes`."""
        columns = self.sums.table.c
        wanted = {**(prefix or {}), "step": self.step}
        return [columns[name] == value for name, value in wanted.items() if name in columns]
