"""Stamps each step of time whenever its rows of GPU use change, so that every server can tell what it must read again.

A stamp is random, so neither a restored backup nor another server can give different rows the same one.
"""

import secrets
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from ..db.database import is_postgres, lock
from ..db.schema import integers, key, metadata
from ..db.upsert import REPLACE, upsert
from ..rollups.periods import Horizon
from .tables import USAGE_SUMS

Moment = tuple[int, int]  # a step, and the start of one of its rows
LABELS: Moment = (0, 0)  # stands for the names in all label sets
_COMMITTING = "committing stamps"

revisions = sa.Table("revisions", metadata, key("step", sa.Integer), key("t"), *integers("stamp"))


def stamp(connection: sa.Connection, written: Iterable[Moment]) -> None:
    """Stamp these steps and all longer ones that hold them. Writers queue from here on, so do it last."""
    steps = {step for sums in USAGE_SUMS for step in sums.steps}
    _write(connection, {(step, t - t % step) for own, t in written for step in steps if step >= own})


def stamp_period(connection: sa.Connection, start: int, end: int) -> None:
    """Stamp again every step that was ever stamped and reaches into a period."""
    query = sa.select(revisions.c.step, revisions.c.t)
    found = connection.execute(query.where(revisions.c.t + revisions.c.step > start, revisions.c.t < end))
    _write(connection, list(map(tuple, found)))


def stamp_labels(connection: sa.Connection) -> None:
    _write(connection, [LABELS])


def _write(connection: sa.Connection, moments: Collection[Moment]) -> None:
    if moments:
        hold_stamps(connection)
        new = secrets.randbits(63)
        upsert(connection, revisions, [(*moment, new) for moment in moments], {"stamp": REPLACE})


def hold_stamps(connection: sa.Connection) -> None:
    """Keep other writers of stamps, and `wait_for_stamped_rows`, waiting until the transaction ends."""
    lock(connection, [_COMMITTING])


def read_stamps(connection: sa.Connection, stretches: Iterable[tuple[int, int, int]]) -> dict[Moment, int]:
    """Read the stamp of `LABELS`, and those of the steps that reach into each (step, start, end)."""
    # As text, since building this statement would take longer than all the rest of a ranking.
    ranges = "".join(f", ({step:d}, {start - step + 1:d}, {end - 1:d})" for step, start, end in stretches)
    found = connection.exec_driver_sql(
        f"WITH wanted (step, low, high) AS (VALUES (0, 0, 0){ranges}) SELECT wanted.step, t, stamp "
        "FROM wanted CROSS JOIN revisions WHERE revisions.step = wanted.step AND t BETWEEN low AND high"
    )
    return {(step, t): value for step, t, value in found.all()}


def wait_for_stamped_rows(connection: sa.Connection) -> None:
    """Wait until the rows of every stamp that has been read are visible.

    Citus commits on its coordinator, which has the stamps, before its workers. It releases locks after both.
    """
    if is_postgres(connection):
        savepoint = connection.begin_nested()
        lock(connection, [_COMMITTING], shared=True)
        savepoint.rollback()  # which gives the lock back at once


def forget_stamps(connection: sa.Connection, horizon: Horizon) -> None:
    """Delete the stamps of steps whose rows have expired in every table."""
    kept_from: dict[int, int] = {}
    for sums in USAGE_SUMS:
        for step, keep in sums.steps.items():
            kept_from[step] = min(horizon.of(keep), kept_from.get(step, horizon.of(keep)))
    hold_stamps(connection)
    for step, start in kept_from.items():
        connection.execute(revisions.delete().where(revisions.c.step == step, revisions.c.t < start - step))
