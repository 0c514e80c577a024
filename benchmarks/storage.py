"""What a GPU-day takes on disk, table by table: `python -m benchmarks.storage [DATABASE...]`.

A day is sent minute by minute, so that rows are rewritten as often as in production, and the database is tidied once an
hour. The first day also pays for what a store needs only once, such as its small tables. Needs PostgreSQL.
"""

import gc
import sys
from collections import Counter

import sqlalchemy as sa

from benchmarks import fleets
from benchmarks.measure import report
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.rollups.definition import FIVE_MINUTES
from warpwatch.api.store.usage.tables import gpu_minutes, usage
from warpwatch.cli.demo.history import uploads
from warpwatch.core.times import DAY, HOUR, MINUTE

GPUS = 256
LONG_TERM_KB = 8
MINUTES_KB = {"SQLite": 276 / 2, "PostgreSQL": 603 / 2}  # half of what 0.1.0 took


def sizes(database):
    """KB for each GPU, by table, and the number of rows of `usage` by step."""
    tables = Counter()
    for table, size in database.table_bytes().items():
        tables[table.partition("_narrow")[0]] += size / GPUS / 1000  # by its view, and with its partitions
    with database.store.read() as connection:
        rows = connection.execute(sa.select(usage.c.step, sa.func.count()).group_by(usage.c.step)).all()
    return tables, Counter(dict(rows))


def measure_day(database, fleet, start, title):
    tables_before, rows_before = sizes(database)
    for minute in range(start, start + DAY, MINUTE):
        ingest(database.store, list(uploads(fleet.batches(minute, minute + MINUTE))))
        if minute % HOUR == 0:
            database.tidy()
    tables, rows = sizes(database)
    grown, rows = tables - tables_before, rows - rows_before
    five_minutes = grown[usage.name] * rows[FIVE_MINUTES] / rows.total()  # they expire with the minutes
    grown[usage.name] -= five_minutes
    minutes = {gpu_minutes.name: grown.pop(gpu_minutes.name), f"{usage.name} by five minutes": five_minutes}
    for what, tables, at_most in (
        ("long-term storage, with indexes", grown, LONG_TERM_KB),
        ("minute data of every metric, kept two days", Counter(minutes), MINUTES_KB[database.name]),
    ):
        report(f"{database.name}, {title}: {what}", tables.total(), "KB a GPU-day", at_most=at_most)
        for table, size in tables.most_common():
            report(f"  {table}", size, "KB a GPU-day")


def measure(name):
    fleet = fleets.busy_fleet(GPUS, days=2)
    with fleets.empty_database(name) as database:
        measure_day(database, fleet, fleet.start, "first day")
        measure_day(database, fleet, fleet.start + DAY, "second day")


if __name__ == "__main__":
    gc.disable()  # which would spend a third of the time walking the fleet
    for database_name in sys.argv[1:] or fleets.DATABASES:
        measure(database_name)
