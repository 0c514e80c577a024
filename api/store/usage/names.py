"""Reads the names that label sets hold."""

import sqlalchemy as sa

from ....core.wire.batch import Origin
from .tables import labelsets


def label_values(connection: sa.Connection, label: str, limit: int) -> list[str]:
    """List the values of one label, such as `team`, in order and without the empty one."""
    column = labelsets.c[label]
    query = sa.select(column).distinct().where(column != "").order_by(column)
    return list(connection.scalars(query.limit(limit)))


def stored_workflows(connection: sa.Connection, limit: int) -> list[str]:
    """List workflows' names in no order, with "" if some GPU time had no holder."""
    return list(connection.scalars(sa.select(labelsets.c.workflow).distinct().limit(limit)))


def stored_origins(connection: sa.Connection) -> list[Origin]:
    """List the origins of all that is stored."""
    return sorted(connection.scalars(sa.select(labelsets.c.origin).distinct()))
