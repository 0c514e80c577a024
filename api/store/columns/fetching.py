"""Fetches a query's result column by column, as one value each, so that no Python object is made for a row."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from ....core.errors import TooLarge
from ..db.budget import NARROW_IT
from ..db.database import STATEMENTS_KEPT, is_postgres

Ints = NDArray[Any]
MOST_ROWS = 6_000_000  # of one answer: about 1 GB, or three months of 100,000 GPUs by job


def check_row_count(count: int) -> None:
    if count > MOST_ROWS:
        raise TooLarge(f"the answer needs more than the limit of {MOST_ROWS:,} rows", NARROW_IT)


def fetch_columns(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], **parameters: Any
) -> dict[str, Any]:
    """Fetch integer columns as arrays, with 0 for null, and text columns as lists."""
    count, *values = connection.execute(_packed(query, is_postgres(connection)), parameters).one()
    check_row_count(count)
    columns = {}
    for column in query.selected_columns:
        text = values.pop(0)  # which frees it as soon as it is read
        if isinstance(column.type, sa.Text):
            columns[column.name] = msgspec.json.decode(text) if count else []
        else:
            columns[column.name] = np.fromstring(text or "", np.int64, count, sep=",")
    return columns


@lru_cache(maxsize=STATEMENTS_KEPT)
def _packed(query: sa.Select[*tuple[Any, ...]], postgres: bool) -> sa.Select[*tuple[Any, ...]]:
    def packed(column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        if isinstance(column.type, sa.Text):
            return (
                sa.cast(sa.func.json_agg(column), sa.Text) if postgres else sa.func.json_group_array(column)
            )
        number = sa.func.coalesce(column, sa.literal_column("0"))
        if postgres:
            return sa.func.string_agg(sa.cast(number, sa.Text), sa.literal_column("','"))
        return sa.func.group_concat(number)

    return sa.select(sa.func.count(), *map(packed, query.limit(MOST_ROWS + 1).subquery().c))


def among_ids(
    connection: sa.Connection, column: sa.Column[Any], ids: Sequence[int]
) -> sa.ColumnElement[bool]:
    """Pick the rows that have one of many ids. They travel as one value, which is far quicker than a list."""
    listed = msgspec.json.encode(ids).decode()
    if is_postgres(connection):
        return column == sa.any_(sa.cast(sa.literal(f"{{{listed[1:-1]}}}"), sa.ARRAY(sa.BigInteger)))
    return column.in_(sa.select(sa.func.json_each(listed).table_valued("value").c.value))
