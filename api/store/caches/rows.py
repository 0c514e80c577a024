"""The tables of cache counts: adding to them, and letting old rows expire."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import sqlalchemy as sa

from ....core.text import clean_name
from ....core.times import DAY, HOUR, MINUTE
from ....core.wire.batch import Batch, clean_owner
from ....core.wire.cache import MAX_COUNT, MISS_STAGE, TIERS, CacheRow, TableReport
from ..db.database import Store
from ..db.upsert import ADD, GREATEST, LEAST, upsert
from ..rollups.periods import Horizon
from ..usage.labels import JobSightings, Labels, job_id, labels_id, owner_names, store_labels
from ..usage.tables import integers, key, metadata, texts

NO_RANK = -1
SPANS = (DAY, HOUR, MINUTE)
COUNTS = (*(f"{tier}_{kind}" for tier in TIERS for kind in ("hits", "misses")), "default_rows")

# Null is a tier that never reported. Sums stop at a limit, so that no job can make one overflow.
_ADD = f"CASE WHEN {ADD} > {MAX_COUNT} THEN {MAX_COUNT} ELSE COALESCE({ADD}, {{old}}, {{new}}) END"
_LATEST = "COALESCE({new}, {old})"
_FACTS = ("tbe_id", "row_bytes", "capacity_rows", "tables", "curve")

Amounts = Sequence[int | None]


def _sums_table(name: str, keys: Sequence[str], sums: Sequence[str]) -> sa.Table:
    source = [*map(key, ("labels", "span", "t", "job")), key("host", sa.Text), key("rank")]
    return sa.Table(name, metadata, *source, *(key(each, sa.Text) for each in keys), *integers(*sums))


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
SUMS = (cache_ranks, cache_counts, cache_stages)


def store_caches(connection: sa.Connection, batches: list[Batch], horizon: Horizon) -> None:
    wanted, sightings = set(), JobSightings()
    sums: dict[sa.Table, dict[tuple, list[Amounts]]] = {table: defaultdict(list) for table in SUMS}
    facts: dict[tuple, list] = {}
    for batch, row in [(each, row) for each in batches for row in each.caches]:
        owner = clean_owner(row.owner)
        wanted.add(names := Labels(*owner_names(owner), origin=batch.origin))
        labels, source = (
            labels_id(names),
            (job_id(owner), batch.host, NO_RANK if row.rank is None else row.rank),
        )
        sightings.add(labels, owner, row.minute, row.minute + MINUTE)
        spans = [span for span in SPANS if span >= horizon.finest_at(row.minute)]
        for table, keys, amounts in _amounts(row):
            for span in spans:
                sums[table][labels, span, row.minute - row.minute % span, *source, *keys].append(amounts)
        for report in row.tables:
            _note(facts, (labels, *source, clean_name(report.name)), row.minute, report)
    if wanted:
        store_labels(connection, wanted)
        for table, groups in sums.items():
            merge = {column.name: _ADD for column in table.columns if not column.primary_key}
            upsert(connection, table, ((*keys, *_total(group)) for keys, group in groups.items()), merge)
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
    yield cache_ranks, (), [*_total(whole), elapsed_us]


def _total(group: list[Amounts]) -> Amounts:
    if len(group) == 1:
        return group[0]
    known = ([value for value in column if value is not None] for column in zip(*group, strict=True))
    return [min(MAX_COUNT, sum(values)) if values else None for values in known]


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


def expire_caches(store: Store, horizon: Horizon) -> None:
    """Day rows stay. Each transaction takes one hour of one label set, so that ingest never waits long."""
    with store.read() as connection:
        label_sets = connection.scalars(sa.select(caches.c.labels).distinct()).all()
    for labels in label_sets:
        for span, before in ((MINUTE, horizon.minutes), (HOUR, horizon.hours)):
            while _drop_oldest_hour(store, labels, span, before):
                pass
    with store.write() as connection:
        old = sa.and_(caches.c.last_seen < horizon.hours, caches.c.curve.is_not(None))
        connection.execute(caches.update().where(old).values(curve=None))


def _drop_oldest_hour(store: Store, labels: int, span: int, before: int) -> bool:
    def older(table: sa.Table, end: int) -> sa.ColumnElement[bool]:
        return sa.and_(table.c.labels == labels, table.c.span == span, table.c.t < end)

    with store.read() as connection:
        oldest = connection.scalar(sa.select(sa.func.min(cache_ranks.c.t)).where(older(cache_ranks, before)))
    if oldest is not None:
        with store.write() as connection:
            for table in SUMS:
                connection.execute(table.delete().where(older(table, min(before, oldest + HOUR))))
    return oldest is not None
