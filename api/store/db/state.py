"""Small values that all servers of one database share."""

from typing import TypeVar

import msgspec
import sqlalchemy as sa

from ..usage.tables import state
from .upsert import REPLACE, upsert

T = TypeVar("T")
_VALUE = sa.select(state.c.value).where(state.c.key == sa.bindparam("key"))


def read_state(connection: sa.Connection, key: str, default: T) -> T:
    value = connection.scalar(_VALUE, {"key": key})
    return default if value is None else msgspec.json.decode(value, type=type(default))


def write_state(connection: sa.Connection, key: str, value: object) -> None:
    upsert(connection, state, [(key, msgspec.json.encode(value).decode())], {"value": REPLACE})
