"""Reads many rows by their keys in one statement."""

from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from .database import is_postgres


def rows_with_keys(
    connection: sa.Connection, table: sa.Table, keys: Sequence[tuple], names: Sequence[str]
) -> dict[tuple, Sequence[Any]]:
    """Read the named columns of the rows that have these primary keys, which start with an integer."""
    if not keys:
        return {}
    key = table.primary_key.columns
    selected = ", ".join(f'stored."{name}"' for name in (*key.keys(), *names))
    wanted = msgspec.json.encode(keys).decode()
    if is_postgres(connection):
        same = " AND ".join(
            f'stored."{column.name}" = (wanted ->> {place})::{column.type.compile(connection.dialect)}'
            for place, column in enumerate(key)
        )
        # The bounds leave out the partitions that hold none of the keys.
        found = connection.exec_driver_sql(
            f'SELECT {selected} FROM jsonb_array_elements(%s::jsonb) AS wanted JOIN "{table.name}" AS stored '
            f'ON {same} WHERE stored."{key.keys()[0]}" BETWEEN {min(keys)[0]:d} AND {max(keys)[0]:d}',
            (wanted,),
        ).all()
    else:
        same = " AND ".join(
            f"stored.\"{column.name}\" = json_extract(wanted.value, '$[{place}]')"
            for place, column in enumerate(key)
        )
        # One value, for the reason that `fetch_all` gives.
        rows = connection.exec_driver_sql(
            f"SELECT json_group_array(json_array({selected})) "
            f'FROM json_each(?) AS wanted CROSS JOIN "{table.name}" AS stored ON {same}',
            (wanted,),
        )
        found = msgspec.json.decode(rows.scalar_one(), type=list[tuple])
    return {row[: len(key)]: row[len(key) :] for row in found}
