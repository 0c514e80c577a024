"""Describes the tables of cache counts, and adds batches' counts to them."""

from collections.abc import Iterator, Sequence

import msgspec
import sqlalchemy as sa

from ....core.text import clean_name
from ....core.times import DAY, HOUR, MINUTE
from ....core.wire.batch import Batch, clean_owner
from ....core.wire.cache import MAX_COUNT, MISS_STAGE, TIERS, CacheRow, TableReport
from ..db.schema import integers, key, metadata, texts
from ..db.upsert import ADD, GREATEST, LEAST, upsert
from ..rollups.definition import Merge, SumsTable, amounts
from ..rollups.periods import Coverage
from ..rollups.writing import Amounts, merged, new_groups, write_sums
from ..usage.labels import JobSightings, job_id, labels_id, labels_of_owner, store_labels

NO_RANK = -1
COUNTS = (*(f"{tier}_{kind}" for tier in TIERS for kind in ("hits", "misses")), "default_rows")

_LATEST = "COALESCE({new}, {old})"
_FACTS = ("tbe_id", "row_bytes", "capacity_rows", "tables", "curve")


# Null is a tier that never reported. Sums stop at a limit, so that no job can make one overflow.
_COUNT = Merge(
    f"CASE WHEN {ADD} > {MAX_COUNT} THEN {MAX_COUNT} ELSE COALESCE({ADD}, {{old}}, {{new}}) END",
    lambda counts: min(MAX_COUNT, sum(counts)),
)


def _sums_table(name: str, keys: Sequence[str], sums: Sequence[str]) -> sa.Table:
    source = [*map(key, ("labels", "step", "t", "job")), key("host", sa.Text), key("rank")]
    return sa.Table(name, metadata, *source, *(key(each, sa.Text) for each in keys), *amounts(_COUNT, *sums))


cache_ranks = _sums_table("cache_ranks", [], [*COUNTS, "miss_us", "elapsed_us"])  # all of a rank's tables
cache_counts = _sums_table("cache_counts", ["name"], COUNTS)
cache_stages = _sums_table("cache_stages", ["name", "stage"], ["calls", "total_us"])
caches = sa.Table(
    "caches",
    metadata,
    *map(key, ("labels", "job")),
    key("host", sa.Text),
    key("rank"),
    key("name", sa.Text),
    *integers("first_seen", "last_seen", *_FACTS[:3]),
    *texts(*_FACTS[3:]),  # JSON
)


def _label_sets(connection: sa.Connection) -> list[dict[str, int]]:
    return [{"labels": labels} for labels in connection.scalars(sa.select(caches.c.labels).distinct())]


CACHE_SUMS = tuple(
    SumsTable(table, {MINUTE: "minutes", HOUR: "hours", DAY: "forever"}, key_prefixes=_label_sets)
    for table in (cache_ranks, cache_counts, cache_stages)
)


def store_caches(connection: sa.Connection, batches: list[Batch], coverage: Coverage) -> None:
    """Write the batches' cache counts to every rollup that keeps their time, with each cache's latest facts."""
    wanted, sightings = set(), JobSightings()
    groups = {sums.table: new_groups() for sums in CACHE_SUMS}
    facts: dict[tuple, list] = {}
    for batch, row in [(each, row) for each in batches for row in each.caches]:
        owner = clean_owner(row.owner)
        wanted.add(names := labels_of_owner(owner, batch.origin))
        labels = labels_id(names)
        reporter = labels, job_id(owner), batch.host, NO_RANK if row.rank is None else row.rank
        sightings.add(labels, owner, row.minute, row.minute + MINUTE)
        for table, keys, counts in _amounts(row):
            groups[table][row.minute, *reporter, *keys].append(counts)
        for report in row.tables:
            _note(facts, (*reporter, clean_name(report.name)), row.minute, report)
    if wanted:
        store_labels(connection, wanted)
        for sums in CACHE_SUMS:
            write_sums(connection, sums, coverage, {MINUTE: groups[sums.table]})
        merge = {"first_seen": LEAST, "last_seen": GREATEST} | dict.fromkeys(_FACTS, _LATEST)
        upsert(connection, caches, ((*keys, *values) for keys, values in facts.items()), merge)
        sightings.store(connection)


def _amounts(row: CacheRow) -> Iterator[tuple[sa.Table, tuple[str, ...], Amounts]]:
    whole = []
    for report in row.tables:
        name = clean_name(report.name)
        counts = [
            *(count for tier in TIERS for count in report.tiers.get(tier, (None, None))),
            report.default_rows,
        ]
        yield cache_counts, (name,), counts
        for stage, times in report.stages.items():
            yield cache_stages, (name, clean_name(stage)), times
        whole.append([*counts, report.stages.get(MISS_STAGE, (None, None))[1]])
    # A rank's tables work in the same stretch of time, so it counts once.
    elapsed_us = max((report.elapsed_us for report in row.tables if report.tiers or report.stages), default=0)
    yield cache_ranks, (), [*merged(whole, [_COUNT] * len(whole[0])), elapsed_us]


def _note(facts: dict[tuple, list], keys: tuple, minute: int, report: TableReport) -> None:
    encoded = (
        msgspec.json.encode(value).decode() if value else None for value in (report.tables, report.curve)
    )
    given = report.tbe_id, report.row_bytes, report.capacity_rows, *encoded
    first, last, *known = facts.get(keys) or (minute, minute, *given)
    latest = (old if new is None else new for old, new in zip(known, given, strict=True))
    facts[keys] = [min(first, minute), max(last, minute + MINUTE), *latest]


def newest_cache_time(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(caches.c.last_seen))) or 0


def forget_curves(connection: sa.Connection, before: int) -> None:
    """Drop the miss-ratio curves of caches that last reported before a moment."""
    old = sa.and_(caches.c.last_seen < before, caches.c.curve.is_not(None))
    connection.execute(caches.update().where(old).values(curve=None))
