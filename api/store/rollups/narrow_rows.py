"""Writes, finds and deletes rows in the tables behind PostgreSQL's views of sums."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.sql.visitors import replacement_traverse

from ..db.database import is_postgres
from ..db.upsert import unnested
from .definition import SUM, Conditions, merges_of
from .narrow import MINUTES_INDEX, SLOTS, Narrow, kind_of


def is_narrow(connection: sa.Connection, table: sa.Table) -> bool:
    return "narrow" in table.info and is_postgres(connection)


@cache
def narrow_of(table: sa.Table) -> Narrow:
    merges = merges_of(table)
    sums = tuple(name for name, merge in merges.items() if merge is SUM)
    extremes = tuple(name for name in merges if name not in sums)
    return Narrow(table.name, tuple(table.primary_key.columns.keys()), extremes, sums)


def deletion(table: sa.Table, conditions: Conditions) -> sa.Delete:
    """Turn conditions on a view into a statement on its table, since Citus deletes through no view."""
    narrow = narrow_of(table)

    def stored(element: Any, **_: Any) -> Any:
        if isinstance(element, sa.Column) and element.table is table:
            return sa.literal_column(narrow.shown(narrow.name, element.name), element.type)
        return None

    return sa.table(narrow.name).delete().where(*(replacement_traverse(c, {}, stored) for c in conditions))


class NarrowRows:
    """Some rows of a view, or only their keys. If they name GPUs, no other writer has their hosts."""

    def __init__(self, connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[Any]]) -> None:
        self._connection, self._table = connection, table
        self._narrow, self._columns = narrow_of(table), table.columns.keys()
        self._key = itemgetter(slice(len(self._narrow.keys)))
        self._given = self._rows = list(map(tuple, rows))
        if self._rows and "gpu" in self._columns:
            at = self._columns.index("gpu")  # which follows the host
            gpus = list(map(itemgetter(at - 1, at), self._rows))
            slots = map(_slots(connection, gpus).__getitem__, gpus)
            self._rows = [
                (*row[:at], slot, *row[at + 1 :]) for row, slot in zip(self._rows, slots, strict=True)
            ]

    def insert(self, *, merging: bool) -> None:
        """Insert the rows. With `merging`, add them to those that have their keys."""
        if self._rows:
            names = tuple(self._columns[: len(self._rows[0])])
            # Writers that take row locks in one order cannot deadlock.
            source, values = _unnested(names, sorted(self._rows, key=self._key))
            self._connection.exec_driver_sql(_insertion(self._table, names, source, merging), values)

    def replace(self, merged: Callable[[list[Sequence[Any]]], Sequence[Any]]) -> None:
        """Add the rows to a table that has no unique index, taking out the stored ones that have their keys."""
        if stored := self._find("DELETE FROM {table} USING {given} WHERE {same} RETURNING {shown}", None):
            for place, row in enumerate(self._rows):
                key = self._key(row)
                amounts = [*row[len(key) :], *[None] * (len(self._columns) - len(row))]
                self._rows[place] = (*key, *(merged([stored[key], amounts]) if key in stored else amounts))
        self.insert(merging=False)

    def read(self, count: int) -> dict[tuple, Sequence[Any]]:
        """Read the first `count` amounts of the stored rows."""
        stored = self._find("SELECT {shown} FROM {table}, {given} WHERE {same}", count)
        return {key: stored[own] for key, own in zip(self._given, self._rows, strict=True) if own in stored}

    def _find(self, statement: str, count: int | None) -> dict[tuple, Sequence[Any]]:
        # Nearly every row is new, which the index alone can tell.
        indexed = itemgetter(*map(self._columns.index, MINUTES_INDEX))
        probe = "SELECT DISTINCT {shown} FROM {table}, {given} WHERE {same}"
        met = set(self._match(probe, MINUTES_INDEX, set(map(indexed, self._rows)), ()))
        keys, wanted = (
            self._narrow.keys,
            [self._key(row) for row in self._rows if met and indexed(row) in met],
        )
        found = self._match(statement, keys, wanted, self._columns[len(keys) :][:count])
        return {row[: len(keys)]: row[len(keys) :] for row in found}

    def _match(
        self, statement: str, keys: Sequence[str], wanted: Collection[tuple], amounts: Sequence[str]
    ) -> list[tuple]:
        """Run a statement on the stored rows that have these values in `keys`."""
        if not wanted:
            return []
        source, values = _unnested(keys, wanted)
        # With a bound on `t`, whose newest values have no statistics, the planner would read each minute whole.
        same = (f"stored.{name} = given.{name}" for name in keys)
        shown = [
            *(f"stored.{name}" for name in keys),
            *(self._narrow.shown("stored", name) for name in amounts),
        ]
        statement = statement.format(
            table=f"{self._narrow.name} AS stored",
            given=source,
            same=" AND ".join(same),
            shown=", ".join(shown),
        )
        return list(map(tuple, self._connection.exec_driver_sql(statement, values)))


def _unnested(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> tuple[str, tuple[str, ...]]:
    return unnested({name: kind_of(name) for name in names}, rows)


@cache
def _insertion(table: sa.Table, names: tuple[str, ...], source: str, merging: bool) -> str:
    narrow, merges = (
        narrow_of(table),
        {name: each.sql for name, each in merges_of(table).items() if name in names},
    )
    return f"{narrow.insert(names, source)} {narrow.on_conflict(merges) if merging else ''}"


_slots_read: WeakKeyDictionary[Any, dict[tuple[str, str], int]] = WeakKeyDictionary()  # by transaction


def _slots(connection: sa.Connection, gpus: Collection[tuple[str, str]]) -> dict[tuple[str, str], int]:
    """Give the number of each (host, GPU), and the host's next number to one that has none. None is ever deleted."""
    slots = _slots_read.setdefault(connection.get_transaction(), {})
    if hosts := {gpu[0] for gpu in gpus if gpu not in slots}:
        query = f"SELECT host, array_agg(name ORDER BY slot) FROM {SLOTS} WHERE host = ANY(%s) GROUP BY host"
        counts = dict.fromkeys(hosts, 0)
        for host, names in connection.exec_driver_sql(query, (list(hosts),)):
            slots.update(((host, name), slot) for slot, name in enumerate(names, 1))
            counts[host] = len(names)
        if missing := sorted({gpu for gpu in gpus if gpu not in slots}):
            for host, name in missing:
                slots[host, name] = counts[host] = counts[host] + 1
            kinds = {"host": "text", "name": "text", "slot": "integer"}
            source, values = unnested(kinds, ((*gpu, slots[gpu]) for gpu in missing))
            connection.exec_driver_sql(
                f"INSERT INTO {SLOTS} (host, name, slot) SELECT * FROM {source}", values
            )
    return slots
