"""Reads use GPU by GPU: one metric of each GPU or host over time, and the whole fleet's use in one minute."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from ....core.times import MINUTE
from ....core.wire.batch import Origin
from ..rollups.periods import Period
from .sums import Selection, grouped_sums, usage_rows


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
    gpu_us: int
    sums: Sequence[int | None]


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
    keys = MinutePart.__struct_fields__[:-3]
    rows = grouped_sums(connection, Selection(), Period(minute, minute + MINUTE), keys)
    return [
        MinutePart(*names, max_warps=max_warps, gpu_us=gpu_us, sums=sums)
        for names, gpu_us, sums, max_warps in rows
    ]


def _sum(column: sa.ColumnElement[Any]) -> sa.Cast[int]:
    return sa.cast(sa.func.sum(column), sa.BigInteger)
