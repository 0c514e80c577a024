"""Judges the rows of a store that is older than states, from the finest rows that it still has, newest first."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ....core.figures.metrics import NAMES, peaks_or_means
from ....core.figures.states import hardware_of, judge_row
from ....core.times import MINUTE
from ..db.database import Store, lock
from ..db.state import read_state, write_state
from ..rollups.definition import Rollup, merges_of
from ..rollups.periods import FILLED, Coverage, read_coverage
from .rows import GPU_US, JUDGED, JUDGED_MINUTES, SUMS, UsageWriter, is_use
from .tables import BY_GPU, BY_JOB, gpu_minutes, labelsets

ROWS_AT_ONCE = 20_000
_BEFORE = "unjudged before"
_AMOUNTS = list(merges_of(gpu_minutes))


def unjudged_before(connection: sa.Connection) -> int:
    """Give the moment before which rows are yet to be judged, or 0 if none is."""
    return read_state(connection, _BEFORE, 0)


def judge_older_rows(store: Store) -> bool:
    """Judge some more rows, in one transaction that ingest waits for. Return whether any may be left."""
    with store.read() as connection:
        if not unjudged_before(connection):
            return False
    with store.write() as connection:
        lock(connection, [FILLED])
        coverage, before, count = read_coverage(connection), unjudged_before(connection), 0
        writer = UsageWriter(coverage, len(NAMES))
        while before and count < ROWS_AT_ONCE:
            rollup = (
                BY_GPU.rollups()[0] if before > coverage.horizon.minutes else _finest_by_job(coverage, before)
            )
            before, judged = _judge_latest(connection, rollup, coverage, before, writer)
            count += judged
        writer.write_hosts_rows(connection)
        writer.write_shared_rows(connection)
        write_state(connection, _BEFORE, before)
    return bool(before)


def _finest_by_job(coverage: Coverage, before: int) -> Rollup:
    return Rollup(BY_JOB, coverage.horizon.finest_at(before - 1))


def _judge_latest(
    connection: sa.Connection, rollup: Rollup, coverage: Coverage, before: int, writer: UsageWriter
) -> tuple[int, int]:
    """Judge a rollup's last step before a moment. Return where to go on from, and the number of rows."""
    table, first = rollup.sums.table, coverage.horizon.of(rollup.keep)
    latest = sa.select(sa.func.max(table.c.t)).where(
        *rollup.conditions(), table.c.t.between(first, before - 1)
    )
    t = connection.scalar(latest)
    if t is None:
        return first, 0
    # A job's row does not say which GPUs it is of.
    gpu = table.c.gpu if "gpu" in table.c else sa.literal("")
    query = sa.select(*table.c["labels", "job", "host"], gpu, table.c.measured)
    query = query.add_columns(*labelsets.c["workflow", "model", "shared"], *table.c[tuple(_AMOUNTS)])
    query = query.join_from(table, labelsets, table.c.labels == labelsets.c.id)
    rows: Sequence[Any] = connection.execute(
        query.where(*rollup.conditions(), table.c.t == t, table.c.judged_minutes.is_(None))
    ).all()
    minutes = rollup.step // MINUTE
    for labels, job, host, name, measured, workflow, model, shared, *stored in rows:
        amounts: list[Any] = stored
        key, gpu_us, sums = (t, labels, job, host, name, measured), amounts[GPU_US], amounts[SUMS]
        if not gpu_us:
            continue
        # These rows do not show a GPU's other holders, so no shared one is called hung.
        hardware = hardware_of(model, "shared_slice" if shared else "whole")
        if minutes == 1:  # a mean over hours and several GPUs says nothing of a peak
            amounts[:JUDGED_MINUTES] = peaks_or_means((), sums, gpu_us)
        amounts[JUDGED_MINUTES], amounts[JUDGED] = minutes, judge_row(gpu_us, sums, hardware)
        states = [*amounts[:GPU_US], 0, *(None if value is None else 0 for value in sums)]
        if minutes == 1:
            writer.add_minute(key, states)
        else:
            writer.add_step(rollup.step, key, states)
        if workflow:
            writer.add_to_job(key, minutes, amounts, used=is_use(amounts, minutes, shared))
    return t, len(rows)
