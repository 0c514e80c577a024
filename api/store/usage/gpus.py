"""Reads use GPU by GPU: one metric of each GPU or host over time, and the whole fleet's use in one minute."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from ....core.figures.metrics import NAMES, RANKED
from ....core.figures.verdicts import IDLE
from ....core.times import MINUTE
from ....core.wire.batch import Origin
from ..rollups.periods import Period
from .sums import Selection, usage_rows
from .tables import labelsets


class StepSum(Struct, gc=False):
    """One metric's sum for a job on a GPU or host, in the step that starts at `t`."""

    t: int
    job: int
    host: str
    amount: int | None  # None for time in which the metric was not measured
    gpu_us: int
    gpu: str = ""


class MinutePart(Struct, gc=False):
    """The part of a minute's GPU time that has one label set and the same known metrics."""

    cluster: str
    model: str
    workflow: str
    team: str
    origin: Origin
    max_warps: int
    unused_us: int  # of the GPUs that ran next to nothing
    gpu_us: int
    sums: Sequence[int | None]


_FIRST_SUM = MinutePart.__struct_fields__.index("sums")


def metric_by_step(
    connection: sa.Connection, selection: Selection, period: Period, metric: str, *, step: int, by_gpu: bool
) -> list[StepSum]:
    """Sum one metric for each step, job and host. `by_gpu` also keeps GPUs apart, which needs minute rows."""
    keys = ["t", "job", "host", "gpu"] if by_gpu else ["t", "job", "host"]
    rows = usage_rows(connection, selection, period, keys, step=step).c
    query = sa.select(rows.t, rows.job, rows.host, _sum(rows[metric]), _sum(rows.gpu_us))
    query = query.add_columns(rows.gpu) if by_gpu else query
    query = query.group_by(*(rows[key] for key in keys), rows.measured)
    return list(starmap(StepSum, connection.execute(query).all()))


def minute_parts(connection: sa.Connection, minute: int) -> list[MinutePart]:
    """Sum every GPU's use in one minute."""
    rows = usage_rows(connection, Selection(), Period(minute, minute + MINUTE), ["gpu"]).c
    unused = sa.case((rows.gpu_util * round(1 / IDLE) < rows.gpu_us, rows.gpu_us), else_=0)
    amounts = {"unused_us": unused} | {name: rows[name] for name in ("gpu_us", *NAMES[:RANKED])}
    summed = (
        sa.select(rows.labels, *(_sum(amount).label(name) for name, amount in amounts.items()))
        .group_by(rows.labels, rows.measured)
        .subquery()
    )
    query = sa.select(
        *labelsets.c["cluster", "model", "workflow", "team", "origin", "max_warps"],
        *(summed.c[name] for name in amounts),
    ).join_from(summed, labelsets, summed.c.labels == labelsets.c.id)
    return [MinutePart(*row[:_FIRST_SUM], sums=row[_FIRST_SUM:]) for row in connection.execute(query).all()]


def _sum(column: sa.ColumnElement[Any]) -> sa.Cast[int]:
    return sa.cast(sa.func.sum(column), sa.BigInteger)
