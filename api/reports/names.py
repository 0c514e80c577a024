"""Lists the names that filters can take, and picks the one name that a row shows."""

from msgspec import Struct

from ...core.wire.batch import Origin
from ..store.db.database import Connection
from ..store.usage.names import label_values, stored_origins

MOST_NAMES = 300


class Names(Struct):
    """Up to 300 of each, over all time."""

    team: list[str]  # Teams
    user: list[str]  # Users
    package: list[str]  # Images and Python environments
    model: list[str]  # GPU models
    cluster: list[str]  # Clusters
    origins: list[Origin]  # As in Ranking


def list_names(connection: Connection) -> Names:
    """List the teams, users, packages, GPU models, clusters and origins in the store."""
    labels = (field for field in Names.__struct_fields__ if field != "origins")
    values = {label: label_values(connection, label, MOST_NAMES) for label in labels}
    return Names(**values, origins=stored_origins(connection))


def sole_name(names: set[str]) -> str | None:
    """Return the only name, or None if it is empty or there are several."""
    return (next(iter(names)) or None) if len(names) == 1 else None
