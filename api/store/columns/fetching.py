"""Fetches a query's result column by column, as one value each, so that no Python object is made for a row."""

from functools import cache, lru_cache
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


def fetch_by_ids(connection: sa.Connection, columns: tuple[sa.Column[Any], ...], ids: Ints) -> dict[str, Any]:
    """Fetch the rows whose first column has one of these ids. As one value, they travel far quicker."""
    postgres, listed = is_postgres(connection), msgspec.json.encode(ids.tolist()).decode()
    return fetch_columns(
        connection, _by_ids(columns, postgres), ids=f"{{{listed[1:-1]}}}" if postgres else listed
    )


@cache
def _by_ids(columns: tuple[sa.Column[Any], ...], postgres: bool) -> sa.Select[*tuple[Any, ...]]:
    ids = sa.bindparam("ids", type_=sa.Text)
    if postgres:
        return sa.select(*columns).where(columns[0] == sa.any_(sa.cast(ids, sa.ARRAY(sa.BigInteger))))
    return sa.select(*columns).where(
        columns[0].in_(sa.select(sa.func.json_each(ids).table_valued("value").c.value))
    )
