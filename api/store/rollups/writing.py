"""Adds amounts to every rollup of a table that keeps their time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from ....core.intervals import cut
from ....core.times import MINUTE
from ..db.lookup import rows_with_keys
from ..db.upsert import upsert
from .definition import SUM, Conditions, Merge, SumsTable, merges_of
from .narrow_rows import NarrowRows, deletion, is_narrow
from .periods import Coverage

Amounts = Sequence[int | None]  # a row's columns after its key; those left off the end are unknown
# A row's time, then the rest of its key in the table's order. These are plain tuples, since ingest's time goes here.
Key = tuple
Groups = dict[Key, list[Amounts]]


def new_groups() -> Groups:
    return defaultdict(list)


def write_sums(
    connection: sa.Connection, sums: SumsTable, coverage: Coverage, given: Mapping[int, Groups]
) -> None:
    """Add groups of amounts to the rollups. Groups given for a step go to the rollups of that step or longer."""
    merges = list(merges_of(sums.table).values())
    levels: dict[int, list[tuple[Key, Amounts]]] = {0: []}
    rows: list[tuple] = []
    for rollup in reversed(sums.rollups()):
        step = rollup.step
        # Each level is folded from the longest one below it that fits, which has the fewest rows.
        below = max(finer for finer in levels if not finer or step % finer == 0)
        arriving = [groups for finer, groups in given.items() if below < finer <= step]
        if not below and len(arriving) == 1 and step in given:
            groups = given[step]
        else:
            groups = new_groups()
            for key, amounts in levels[below]:
                groups[key[0] - key[0] % step, *key[1:]].append(amounts)
            for key, group in (entry for more in arriving for entry in more.items()):
                groups[key[0] - key[0] % step, *key[1:]] += group
        levels[step] = [(key, merged(group, merges)) for key, group in groups.items()]
        start = coverage.complete_from(rollup)
        rows += table_rows(sums.table, step, (entry for entry in levels[step] if entry[0][0] >= start))
    add_rows(connection, sums.table, rows)


def merged(group: Sequence[Amounts], merges: Sequence[Merge]) -> Amounts:
    """Make one row's amounts of several."""
    if len(group) == 1:
        return group[0]
    return [
        (None if values[0] is None else sum(values)) if merge is SUM else _merged_known(merge, values)
        for merge, values in zip(merges, zip(*group, strict=True), strict=False)
    ]


def _merged_known(merge: Merge, values: Sequence[Any]) -> int | None:
    known = [value for value in values if value is not None] if None in values else values
    return merge.of_known(known) if known else None


def table_rows(table: sa.Table, step: int, entries: Iterable[tuple[Key, Amounts]]) -> Iterator[tuple]:
    """Put the step and the time where the table's key has them."""
    names = table.primary_key.columns.keys()
    if "step" not in names:
        return ((*key, *amounts) for key, amounts in entries)
    if at := names.index("step"):
        return ((*key[1 : at + 1], step, key[0], *key[at + 1 :], *amounts) for key, amounts in entries)
    return ((step, *key, *amounts) for key, amounts in entries)


def add_rows(connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[object]]) -> None:
    """Insert whole rows, or merge them into those that have their keys."""
    merges = merges_of(table)
    if not is_narrow(connection, table):
        upsert(connection, table, rows, {name: merge.sql for name, merge in merges.items()})
    elif table.info.get("unique", True):
        NarrowRows(connection, table, rows).insert(merging=True)
    else:
        NarrowRows(connection, table, rows).replace(partial(merged, merges=list(merges.values())))


def stored_amounts(
    connection: sa.Connection, table: sa.Table, keys: Sequence[Key], count: int
) -> dict[Key, Sequence[Any]]:
    """Read the first `count` amounts of the rows that have these keys, which start with `t`."""
    if is_narrow(connection, table):
        return NarrowRows(connection, table, keys).read(count)
    return rows_with_keys(connection, table, keys, list(merges_of(table))[:count])


def delete_rows(connection: sa.Connection, table: sa.Table, conditions: Conditions) -> None:
    narrow = is_narrow(connection, table)
    connection.execute(deletion(table, conditions) if narrow else table.delete().where(*conditions))


def cut_sample(
    start: int, minutes: int, amounts: Amounts, merges: Sequence[Merge], step: int
) -> Iterator[tuple[int, Amounts]]:
    """Share a coarse sample between the rows of a step that it reaches into, so that the parts add up to it."""
    end = start + minutes * MINUTE
    if start % step + minutes * MINUTE <= step:
        yield start - start % step, amounts
        return
    for opens, closes in cut(start, end, step):
        before, through = (opens - start) // MINUTE, (closes - start) // MINUTE
        yield (
            opens - opens % step,
            [
                value * through // minutes - value * before // minutes if value and merge is SUM else value
                for value, merge in zip(amounts, merges, strict=False)
            ],
        )
