"""A store from before states were kept is judged from the finest rows that it has."""

import sqlalchemy as sa

from tests.support.batches import START, batch, use
from warpwatch.api.reports.recovery.job import describe_job
from warpwatch.api.reports.recovery.waste import list_waste
from warpwatch.api.store.db.state import write_state
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.retention import expire
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.rollups.writing import add_rows, delete_rows
from warpwatch.api.store.usage import judging, tables
from warpwatch.api.store.usage.sums import Selection
from warpwatch.core.figures.metrics import Judged
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY
from warpwatch.core.wire.access import Caller
from warpwatch.core.wire.batch import Upload


def test_minutes_hours_and_days_are_each_judged_once(store, monkeypatch):
    def add(*uses):
        ingest(store, [Upload(batches=[batch(*uses)])])

    def on(day):
        with store.read() as connection:
            return list_waste(connection, Selection(), Period(START + day * DAY, START + (day + 1) * DAY))

    def job():
        with store.read() as connection:
            return describe_job(connection, Caller("admin", "admin"), Selection(job="w-1"))

    for day in (0, 5, 9):
        add(
            *(
                use("w", 59.5, at=START + day * DAY, gpu=gpu, gpu_util=util, memory_used_mib=9.0)
                for gpu, util in (("0", 0.0), ("1", 0.5))
            )
        )
    expire(store, load_settings(keep_minutes="2d", keep_hours="6d"))
    with store.write() as connection:
        for table in (tables.usage, tables.job_usage, tables.gpu_minutes):
            unjudged = Judged()._asdict() | {"judged_minutes": None}
            rows = [(row._asdict() | unjudged).values() for row in connection.execute(table.select())]
            delete_rows(connection, table, [])
            add_rows(connection, table, map(tuple, rows))
        delete_rows(connection, tables.job_gpus, [])
        write_state(connection, "unjudged before", START + 10 * DAY)
    assert on(9).unknown_gpu_hours == on(9).gpu_hours
    assert on(9).judging_before and job().judging_before

    add(
        use("w", 0.5, at=START + 9 * DAY + 3570, gpu_util=0.0, memory_used_mib=9.0)
    )  # the rest of a minute that is not judged yet
    monkeypatch.setattr(judging, "ROWS_AT_ONCE", 30)
    while judging.judge_older_rows(store):
        pass
    assert [(on(day).judged_step_s, on(day).unknown_gpu_hours) for day in (0, 5, 9)] == [
        (DAY, 0),
        (3600, 0),
        (60, 0),
    ]
    assert (on(9).unused_gpu_hours, on(9).judging_before) == (1, None)
    assert on(5).recoverable_gpu_hours == on(0).recoverable_gpu_hours == 59.5 / 60
    with store.read() as connection:
        in_jobs = connection.scalar(sa.select(sa.func.sum(tables.job_gpus.c.gpu_us)))
    assert in_jobs == (6 * 59.5 + 0.5) * 60e6
    assert (job().idle_tail_s, job().peak_memory_mib, any(gpu.never_used for gpu in job().gpus)) == (
        None,
        None,
        False,
    )
