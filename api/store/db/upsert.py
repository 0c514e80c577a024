"""Writes many rows to one table in one statement, merged with those already there."""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from .database import is_postgres

ADD = "{old} + {new}"
REPLACE = "{new}"
GREATEST = "CASE WHEN {new} > {old} OR {old} IS NULL THEN {new} ELSE {old} END"
LEAST = "CASE WHEN {new} < {old} THEN {new} ELSE {old} END"


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    rows: Iterable[Sequence[Any]],
    merge: Mapping[str, str] | None = None,
) -> None:
    """Insert rows, and change the columns that `merge` names in those whose key is stored already.

    A row is a named tuple whose fields are columns, or for speed a plain sequence in the table's order. Either
    starts with the key, and no key repeats. Columns that a row lacks are null. Text holds no control characters.
    """
    # Writers that take row locks in one order cannot deadlock.
    ordered = sorted(rows, key=itemgetter(slice(len(table.primary_key))))
    if not ordered:
        return
    fields = getattr(ordered[0], "_fields", None) or table.columns.keys()[: len(ordered[0])]
    columns = [table.columns[name] for name in fields]
    names = ", ".join(f'"{column.name}"' for column in columns)
    insert = f'INSERT INTO "{table.name}" AS old ({names})'
    on_conflict = _on_conflict(table, {c.name: merge[c.name] for c in columns if merge and c.name in merge})
    if is_postgres(connection):
        source, values = unnested({c.name: c.type.compile(connection.dialect) for c in columns}, ordered)
        connection.exec_driver_sql(f"{insert} SELECT * FROM {source} {on_conflict}", values)
    else:
        places = ", ".join("?" * len(columns))
        connection.exec_driver_sql(f"{insert} VALUES ({places}) {on_conflict}", list(map(tuple, ordered)))


def _on_conflict(table: sa.Table, merge: Mapping[str, str]) -> str:
    keys = ", ".join(f'"{column.name}"' for column in table.primary_key)
    changes = (
        f'"{name}" = ' + how.format(old=f'old."{name}"', new=f'excluded."{name}"')
        for name, how in merge.items()
    )
    return f"ON CONFLICT ({keys}) DO " + (f"UPDATE SET {', '.join(changes)}" if merge else "NOTHING")


def unnested(kinds: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> tuple[str, tuple[str, ...]]:
    """Give rows to PostgreSQL as a table called `given`, with columns of these types: its SQL and parameters."""
    arrays, names = ", ".join(f"%s::{kind}[]" for kind in kinds.values()), '", "'.join(kinds)
    return f'unnest({arrays}) AS given ("{names}")', tuple(map(_array_literal, zip(*rows, strict=True)))


def _array_literal(values: Sequence[Any]) -> str:
    """JSON spells numbers, nulls and such text as PostgreSQL's arrays do, far faster than the driver."""
    return "{" + msgspec.json.encode(values)[1:-1].decode() + "}"
