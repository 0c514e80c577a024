"""Stores the exemptions that owners set for their own work."""

import sqlalchemy as sa

from ....core.answers.notices import OwnerExemption
from ....core.times import DAY, midnight, to_datetime
from ..db.database import lock
from .tables import owner_exemptions

_NAMES = ("id", "user", "workflow", "job", "cluster", "reason", "set_by")


def read_exemptions(connection: sa.Connection, after: int, user: str | None = None) -> list[OwnerExemption]:
    """List the exemptions that end after a moment, of one user or of all."""
    query = owner_exemptions.select().where(owner_exemptions.c.ends > after)
    query = query if user is None else query.filter_by(user=user)
    return [
        OwnerExemption(
            id=row.id,
            user=row.user,
            workflow=row.workflow or None,
            job=row.job or None,
            cluster=row.cluster or None,
            reason=row.reason,
            since=to_datetime(row.starts).date(),
            until=to_datetime(row.ends - DAY).date(),
            set_by=row.set_by,
        )
        for row in connection.execute(query.order_by(*owner_exemptions.c["ends", "id"]))
    ]


def lock_exemptions(connection: sa.Connection, user: str) -> None:
    lock(connection, [f"exemptions of {user}"])


def add_exemption(connection: sa.Connection, exemption: OwnerExemption) -> None:
    starts, last = midnight(exemption.since), midnight(exemption.until)
    names = {name: getattr(exemption, name) or "" for name in _NAMES}
    connection.execute(owner_exemptions.insert().values(**names, starts=starts, ends=last + DAY))


def remove_exemption(connection: sa.Connection, id_: str) -> None:
    connection.execute(owner_exemptions.delete().filter_by(id=id_))
