"""Fills a newly declared rollup from finer rows, newest first, while ingest and readers go on.

Ingest and readers use a rollup only from where it is recorded as filled. Each round adds the one step of
time before that and moves the record, in a transaction that ingest waits for, so no row is missed or doubled.
"""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from ....core.errors import Unavailable
from ..db.database import Store, lock
from ..db.state import write_state
from ..usage.revisions import hold_stamps
from .definition import Rollup, merges_of
from .periods import FILLED, FOREVER, Coverage, Period, read_coverage
from .tiling import select_tiles, tile
from .writing import add_rows, merged, new_groups, table_rows

ROWS_AT_ONCE = 50_000


def hold_coverage(connection: sa.Connection, declared: Iterable[Rollup]) -> Coverage:
    """Read the coverage for a writer, and keep backfill from moving it until the transaction ends."""
    lock(connection, [FILLED], shared=True)
    coverage = read_coverage(connection)
    if unknown := coverage.filled_from.keys() - {rollup.name for rollup in declared}:
        raise Unavailable(
            f"a newer warpwatch keeps sums in this database that this one would leave out ({min(unknown)})",
            "upgrade this server",
        )
    return coverage


def fill_next(store: Store, declared: Sequence[Rollup]) -> bool:
    """Fill one more step of the first rollup that lacks any. Return whether there was one."""
    with store.read() as connection:
        if not _first_unfilled(declared, read_coverage(connection)):
            return False
    with store.write() as connection:
        lock(connection, [FILLED])
        coverage = read_coverage(connection)
        if rollup := _first_unfilled(declared, coverage):
            start = _fill_step(connection, rollup, coverage)
            write_state(connection, FILLED, coverage.filled_from | {rollup.name: start})
            hold_stamps(connection)  # no server may keep the new step before all its rows are visible
    return True


def _sources(rollup: Rollup) -> list[Rollup]:
    return [other for other in rollup.sums.readable() if other != rollup and rollup.step % other.step == 0]


def _earliest(rollup: Rollup, coverage: Coverage) -> int:
    """Give the start of the first row that is still kept, and that its sources are complete for."""
    sourced = min(map(coverage.complete_from, _sources(rollup)), default=FOREVER)
    start = max(sourced, coverage.horizon.of(rollup.keep))
    return start + -start % rollup.step


def _first_unfilled(declared: Sequence[Rollup], coverage: Coverage) -> Rollup | None:
    finest_first = sorted(
        declared, key=lambda rollup: rollup.step
    )  # a longer step is filled from fewer rows then
    return next(
        (each for each in finest_first if coverage.complete_from(each) > _earliest(each, coverage)), None
    )


def _fill_step(connection: sa.Connection, rollup: Rollup, coverage: Coverage) -> int:
    """Write the newest step that is not filled and has data, and return from when the rollup is filled."""
    sums, earliest = rollup.sums, _earliest(rollup, coverage)
    prefixes = sums.key_prefixes(connection)
    rest = Period(earliest, coverage.complete_from(rollup))
    latest = -1
    for each in tile(_sources(rollup), coverage, rest, rollup.step):
        columns, reach = each.table.c, each.step if each.coarse else 0
        for prefix in prefixes:
            key = {name: value for name, value in {**prefix, "step": each.step}.items() if name in columns}
            newest = sa.select(sa.func.max(columns.t)).select_from(each.table).filter_by(**key)
            found = connection.scalar(newest.where(columns.t.between(each.start - reach, each.end - 1)))
            latest = latest if found is None else max(latest, min(found + reach, each.end - 1))
    if latest < 0:
        return earliest
    start = latest - latest % rollup.step
    tiles = list(tile(_sources(rollup), coverage, Period(start, start + rollup.step), rollup.step))
    keys = [name for name in sums.table.primary_key.columns.keys() if name not in ("step", "t")]  # noqa: SIM118
    merges = merges_of(sums.table)
    for prefix in prefixes:
        rows = select_tiles(
            tiles,
            [*keys, *merges],
            lambda table, prefix=prefix: [table.c[name] == value for name, value in prefix.items()],
            measured_bits=sums.measured_bits,
        )
        for part in connection.execute(rows.select().execution_options(yield_per=ROWS_AT_ONCE)).partitions():
            groups = new_groups()
            for row in part:
                groups[start, *row[: len(keys)]].append(row[len(keys) :])
            entries = ((key, merged(group, list(merges.values()))) for key, group in groups.items())
            add_rows(connection, sums.table, table_rows(sums.table, rollup.step, entries))
    return start
