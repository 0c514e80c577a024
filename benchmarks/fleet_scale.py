"""100,000 GPUs over 30 days, and what a GPU-day takes on disk: `python -m benchmarks.fleet_scale [DATABASE...]`.

To load in minutes, the month comes by the day, except for the hours and minutes that the timed queries read.
Times are medians over HTTP. Needs PostgreSQL and about 5 GB of disk.
"""

import gc
import statistics
import sys
import time
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context

import sqlalchemy as sa

from benchmarks import fleets
from benchmarks.measure import median_seconds, report
from warpwatch.api.store.db.state import write_state
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.rollups.definition import FIVE_MINUTES
from warpwatch.api.store.rollups.periods import FOREVER, HORIZON, Horizon
from warpwatch.api.store.usage.tables import gpu_minutes, usage
from warpwatch.cli.demo.history import uploads
from warpwatch.core.answers.usage import Ranking
from warpwatch.core.times import DAY, HOUR, MINUTE

DAYS = 30
STORAGE_GPUS = 256


def week_ago(fleet):
    """`7d` at its worst: just after midnight, it starts with 23 single hours."""
    return (fleet.now - 7 * DAY) // DAY * DAY + HOUR


def load_month(database, fleet):
    by_day, by_hour = Horizon(FOREVER, FOREVER), Horizon(FOREVER, 0)
    edge, last_minutes = week_ago(fleet) - HOUR, fleet.now - 4 * MINUTE
    for start, end, step, horizon in (
        (fleet.start, edge, DAY, by_day),
        (edge, edge + DAY, HOUR, by_hour),
        (edge + DAY, last_minutes // HOUR * HOUR, DAY, by_day),
        (last_minutes // HOUR * HOUR, last_minutes, HOUR, by_hour),
        (0, 0, MINUTE, Horizon(last_minutes // HOUR * HOUR, 0)),
    ):
        with database.store.write() as connection:
            write_state(connection, HORIZON, horizon)
        for upload in uploads(fleet.batches(start, end, step)):
            ingest(database.store, [upload])


def load_side_by_side(databases, fleet):
    loaders = [get_context("fork").Process(target=load_month, args=(each, fleet)) for each in databases]
    for database in databases:
        database.store.close()  # no connection may cross a fork
    for loader in loaders:
        loader.start()
    for loader in loaders:
        loader.join()
        assert loader.exitcode == 0


def time_queries(database, server, fleet):
    def get(path, **params):
        return partial(server.client.request, "GET", path, params={"since": "30d"} | params)

    with database.store.read() as connection:
        yesterday = (usage.c.step == DAY, usage.c.t == fleet.now // DAY * DAY - DAY)
        report("Label sets a day", connection.scalar(sa.select(sa.func.count()).where(*yesterday)))
    ranking = server.client.get("/workflows", Ranking, {"since": "30d", "all": True})
    report("Workflows", ranking.total)
    largest = ranking.rows[0]
    # How many day rows a period takes depends on the weekday that it starts on.
    cpu_s = server.cpu_s()
    weekdays = [median_seconds(get("/workflows", since=f"{days}d"), 3) for days in range(DAYS, DAYS - 7, -1)]
    report(
        f"{database.name}: CPU time of a ranking of 24 to 30 days",
        (server.cpu_s() - cpu_s) / (7 * 4) * 1000,
        "ms",
    )
    report(f"{database.name}: 30-day ranking", weekdays[0] * 1000, "ms", at_most=500)
    report(f"{database.name}: the slowest of 24 to 30 days", max(weekdays) * 1000, "ms", at_most=500)
    for what, query in {
        "7-day ranking at its worst hour": get("/workflows", since=week_ago(fleet)),
        "30-day ranking of one team": get("/workflows", team=largest.team),
        "30-day ranking by team": get("/workflows", by="team"),
        "30 days of the largest workflow's jobs": get("/jobs", workflow=largest.name),
        "30 days of the largest workflow": get(f"/workflows/{largest.name}"),
        "hosts": get("/hosts", since=None),
    }.items():
        report(f"{database.name}: {what}", median_seconds(query, 3) * 1000, "ms")
    for what, query in {
        "30 days of all jobs": get("/jobs"),
        "30-day ranking by host": get("/workflows", by="host"),
    }.items():
        report(f"{database.name}: {what}, once", once(query), "ms")


def once(action):
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000


def time_under_ingest(database, server, fleet):
    """A hurried first minute opens the connections. The second takes 48 s, as daemons spread their sends."""
    secrets, processes = fleets.enrol(database, fleet.hosts), get_context("fork")
    minutes = [
        (fleets.requests_of(fleet, secrets, fleet.now - ago * MINUTE), seconds)
        for ago, seconds in ((4, 12), (3, 48))
    ]
    warm = processes.Event()
    sender = processes.Process(target=fleets.send_minutes, args=(server.client.url, minutes, warm.set))
    sender.start()
    assert warm.wait(300)
    times = []
    while sender.join(1) or sender.is_alive():
        times.append(once(partial(server.client.request, "GET", "/workflows", params={"since": "30d"})))
    assert sender.exitcode == 0
    report(f"{database.name}: 30-day ranking while ingest runs", statistics.median(times), "ms", at_most=1000)
    report(f"{database.name}: the slowest of those {len(times)}", max(times), "ms")


def measure_storage(name):
    """A day sent minute by minute, so that rows are rewritten as often as in production."""
    fleet = fleets.busy_fleet(STORAGE_GPUS, days=2)
    with fleets.empty_database(name) as database:
        empty = database.table_bytes()
        for minute in range(fleet.start, fleet.start + DAY, MINUTE):
            ingest(database.store, list(uploads(fleet.batches(minute, minute + MINUTE))))
            if minute % HOUR == 0:
                database.tidy()
        grown = {table: size - empty.get(table, 0) for table, size in database.table_bytes().items()}
        with database.store.read() as connection:
            rows = dict(
                connection.execute(sa.select(usage.c.step, sa.func.count()).group_by(usage.c.step)).all()
            )
    minutes = sum(size for table, size in grown.items() if table.startswith(gpu_minutes.name))
    minutes += grown[usage.name] * rows[FIVE_MINUTES] / sum(rows.values())  # they expire with the minutes
    long_term = sum(grown.values()) - minutes
    report(
        f"{name}: long-term storage, with indexes", long_term / STORAGE_GPUS / 1000, "KB a GPU-day", at_most=8
    )
    report(
        f"{name}: minute data of every metric, kept two days", minutes / STORAGE_GPUS / 1000, "KB a GPU-day"
    )


def main(names):
    gc.disable()  # in this process only, which would spend a third of the load walking the fleet
    for name in names:
        measure_storage(name)
    fleet = fleets.large_fleet(DAYS)
    with ExitStack() as stack:
        databases = [stack.enter_context(fleets.empty_database(name)) for name in names]
        load_side_by_side(databases, fleet)
        for database in databases:
            database.tidy()
            with fleets.served(database) as server:
                time_queries(database, server, fleet)
                time_under_ingest(database, server, fleet)


if __name__ == "__main__":
    main(sys.argv[1:] or fleets.DATABASES)
