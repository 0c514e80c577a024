"""Small values that all servers of one database share."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from .schema import key, metadata, texts
from .upsert import REPLACE, upsert

T = TypeVar("T")
state = sa.Table("state", metadata, key("key", sa.Text), *texts("value"))
_VALUE = sa.select(state.c.value).where(state.c.key == sa.bindparam("key"))


def read_state(connection: sa.Connection, key: str, default: T) -> T:
    """Read a value of the default's type."""
    value = connection.scalar(_VALUE, {"key": key})
    return default if value is None else msgspec.json.decode(value, type=type(default))


def read_states(connection: sa.Connection, kinds: Mapping[str, Any]) -> list[Any]:
    """Read several values, given with their types, in one query. One that is missing reads as an empty object."""
    found = {row.key: row.value for row in connection.execute(_values(*kinds))}
    return [msgspec.json.decode(found.get(key, "{}"), type=kind) for key, kind in kinds.items()]


@cache
def _values(*keys: str) -> sa.Select[*tuple[Any, ...]]:
    return state.select().where(sa.or_(*(state.c.key == key for key in keys)))  # twice as quick as `in_`


def write_state(connection: sa.Connection, key: str, value: object) -> None:
    upsert(connection, state, [(key, msgspec.json.encode(value).decode())], {"value": REPLACE})
