"""The names that filters can take, and the origins of what is stored."""

import sqlalchemy as sa
from msgspec import Struct

from ...core.wire.batch import Origin
from ..store.usage.sums import Selection
from ..store.usage.tables import labelsets

MOST_NAMES = 300


class Names(Struct):
    """Up to 300 of each, over all time."""

    team: list[str]
    user: list[str]
    package: list[str]
    model: list[str]
    cluster: list[str]
    origins: list[Origin]


def list_names(connection: sa.Connection) -> Names:
    def names(column: sa.Column) -> list[str]:
        return list(
            connection.scalars(
                sa.select(column).distinct().where(column != "").order_by(column).limit(MOST_NAMES)
            )
        )

    filters = {key: names(labelsets.c[key]) for key in Names.__struct_fields__[:-1]}
    return Names(**filters, origins=stored_origins(connection, Selection()))


def stored_origins(connection: sa.Connection, selection: Selection) -> list[Origin]:
    return sorted(connection.scalars(sa.select(labelsets.c.origin).distinct().where(*selection.on_labels())))
