"""Reads the sums behind a ranking: GPU use by workflow, team, host or another grouping."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from ....core.answers.usage import Grouping
from ....core.wire.batch import Origin
from ..db.database import STATEMENTS_KEPT, fetch_all
from ..rollups.periods import Period
from .sums import Selection, by_label_set, regroup, usage_rows
from .tables import labelsets

_SEPARATOR = "\n"  # which no name holds


class GroupPart(Struct, gc=False):
    """The part of a group's GPU time that has one origin, one kind of GPU and the same known metrics."""

    name: str
    held: bool  # by a job
    origin: Origin
    # Of time without SM counters: the GPU model, and why it had none. Otherwise None.
    uncounted_model: str | None
    uncounted_cause: str | None
    # The ends of the alphabetical range, which are equal if there is only one name.
    first_user: str
    last_user: str
    first_team: str
    last_team: str
    shared: int
    joined_sources: str
    max_warps: int
    gpu_us: int
    sums: Sequence[int | None]

    @property
    def sources(self) -> list[str]:
        return self.joined_sources.split(_SEPARATOR)


_FIRST_SUM = GroupPart.__struct_fields__.index("sums")


def group_parts(
    connection: sa.Connection, selection: Selection, period: Period, by: Grouping
) -> list[GroupPart]:
    """Sum the period's GPU use into a few parts for each group, however many label sets it has."""
    rows = usage_rows(connection, selection, period, ["host"] if by == "host" else [])
    return [
        GroupPart(*row[:_FIRST_SUM], sums=row[_FIRST_SUM:]) for row in fetch_all(connection, _query(rows, by))
    ]


@lru_cache(maxsize=STATEMENTS_KEPT)
def _query(rows: sa.Subquery, by: Grouping) -> sa.Select[*tuple[Any, ...]]:
    """Select the fields of `GroupPart`, in their order."""
    # A host seldom has a label set for long, so summing by both first would save nothing.
    summed, labels = rows if by == "host" else by_label_set(rows), labelsets.c
    uncounted = sa.and_(summed.c.sm_occupancy.is_(None), summed.c.sm_active.is_(None))
    keys = [
        (summed.c.host if by == "host" else labels[by]).label("name"),
        (labels.workflow != sa.literal_column("''")).label("held"),
        labels.origin,
        *(sa.case((uncounted, labels[name])).label(f"uncounted_{name}") for name in ("model", "cause")),
    ]
    return regroup(
        summed,
        keys,
        *(end(labels[name]) for name in ("user", "team") for end in (sa.func.min, sa.func.max)),
        sa.func.max(labels.shared),
        sa.func.aggregate_strings(labels.source, _SEPARATOR),
    )
