"""Reads what the report on caches needs: each cache's counts, stages and settings, and counts over time."""

from collections import defaultdict
from typing import NamedTuple

import sqlalchemy as sa

from ....core.wire.batch import Origin
from ....core.wire.cache import TIERS, Tier
from ..rollups.periods import Period
from ..usage.tables import labelsets
from .rows import cache_counts, cache_ranks, cache_stages, caches
from .sums import Scope, miss_time_share, rows_in, summed, tier_counts

Tiers = dict[Tier, tuple[int, int]]  # hits and misses of the tiers that reported, fastest first


class CacheKey(NamedTuple):
    workflow: str
    name: str


class CacheCounts(NamedTuple):
    tiers: Tiers
    jobs: int
    ranks: int
    lookups: int | None  # None, like `memory_misses`, if no tier in memory reported
    memory_misses: int | None
    default_rows: int


class StageSum(NamedTuple):
    stage: str
    calls: float
    total_us: float


class RankFacts(NamedTuple):
    """What one rank last said about a cache. None is what it never said."""

    rank: int
    last_seen: int
    tbe_id: int | None
    row_bytes: int | None
    capacity_rows: int | None
    tables_json: str | None
    curve_json: str | None  # a `Reuse`, left encoded since only the caches on a page need it


class Reporters(NamedTuple):
    jobs: int
    ranks: int
    origins: list[Origin]


class CacheStep(NamedTuple):
    t: int
    tiers: Tiers
    miss_time_share: float | None


class CacheSeries(NamedTuple):
    steps: list[CacheStep]
    miss_time_share: float | None  # over all of them


def counts_by_cache(connection: sa.Connection, scope: Scope, period: Period) -> dict[CacheKey, CacheCounts]:
    """Sum each cache's hits and misses over the period."""
    rows = _with_names(rows_in(connection, cache_counts, scope, period))
    # Ranks may differ in their tiers, so each one's overall figures are found before they are added up.
    ranks = summed(rows, cache_counts, [*CacheKey._fields, "job", "host", "rank"]).subquery()
    in_memory = [(ranks.c[f"{tier}_hits"], ranks.c[f"{tier}_misses"]) for tier in TIERS[:-1]]
    query = summed(ranks, cache_counts, CacheKey._fields).add_columns(
        sa.func.count(ranks.c.job.distinct()).label("jobs"),
        sa.func.count().label("ranks"),
        sa.func.sum(sa.func.coalesce(*(hits + misses for hits, misses in in_memory))).label("lookups"),
        sa.func.sum(sa.func.coalesce(*(misses for _, misses in reversed(in_memory)))).label("memory_misses"),
    )
    return {
        CacheKey(row["workflow"], row["name"]): CacheCounts(
            tiers=tier_counts([row]),
            jobs=row["jobs"],
            ranks=row["ranks"],
            lookups=_rounded(row["lookups"]),
            memory_misses=_rounded(row["memory_misses"]),
            default_rows=round(row["default_rows"]),
        )
        for row in connection.execute(query).mappings()
    }


def stages_by_cache(
    connection: sa.Connection, scope: Scope, period: Period
) -> defaultdict[CacheKey, list[StageSum]]:
    """Sum the calls and time of each cache's stages over the period."""
    rows = _with_names(rows_in(connection, cache_stages, scope, period))
    stages = defaultdict(list)
    for row in connection.execute(summed(rows, cache_stages, [*CacheKey._fields, "stage"])):
        stages[CacheKey(row.workflow, row.name)].append(StageSum(row.stage, row.calls, row.total_us))
    return stages


def facts_by_cache(
    connection: sa.Connection, scope: Scope, period: Period, most_ranks: int
) -> defaultdict[CacheKey, list[RankFacts]]:
    """Read what was said about each cache by the ranks that reported it last."""
    rows = _with_names(caches.select().where(*_reported_in(scope, period)).subquery())
    keys = [rows.c[name] for name in ("workflow", "labels", "job", "host", "rank", "name")]
    newest_first = rows.c.last_seen.desc(), rows.c.rank
    place = sa.func.row_number().over(partition_by=(rows.c.workflow, rows.c.name), order_by=newest_first)
    ranked = sa.select(*keys, place.label("place")).subquery()  # without the curves, which are slow to sort
    same_row = (column == ranked.c[column.name] for column in caches.primary_key)
    columns = caches.c["name", "rank", "last_seen", "tbe_id", "row_bytes", "capacity_rows", "tables", "curve"]
    query = sa.select(*columns, ranked.c.workflow).where(ranked.c.place <= most_ranks, *same_row)
    facts = defaultdict(list)
    for name, *values, workflow in connection.execute(query):
        facts[CacheKey(workflow, name)].append(RankFacts(*values))
    return facts


def count_reporters(connection: sa.Connection, scope: Scope, period: Period) -> Reporters:
    """Count the jobs and ranks that reported any cache in the period."""
    rows = _with_names(rows_in(connection, cache_ranks, scope, period))
    ranks = sa.select(rows.c.origin, rows.c.job, rows.c.host, rows.c.rank).distinct().subquery()
    counts = sa.func.count(ranks.c.job.distinct()).label("jobs"), sa.func.count().label("ranks")
    found = connection.execute(sa.select(ranks.c.origin, *counts).group_by(ranks.c.origin)).all()
    return Reporters(
        jobs=sum(row.jobs for row in found),
        ranks=sum(row.ranks for row in found),
        origins=sorted(row.origin for row in found),
    )


def first_to_last_report(connection: sa.Connection, scope: Scope, period: Period) -> Period | None:
    """Return the time from the first report to the last of the caches seen in the period, if any were."""
    query = sa.select(sa.func.min(caches.c.first_seen), sa.func.max(caches.c.last_seen))
    first, last = connection.execute(query.where(*_reported_in(scope, period))).one()
    return None if first is None else Period(first, last)


def counts_by_step(connection: sa.Connection, scope: Scope, period: Period, step: int) -> CacheSeries:
    """Sum all caches' counts for each step in which one reported, oldest first."""
    query = summed(rows_in(connection, cache_ranks, scope, period, step), cache_ranks, ["t"]).order_by("t")
    rows = connection.execute(query).mappings().all()
    steps = [CacheStep(row["t"], tier_counts([row]), miss_time_share([row])) for row in rows]
    return CacheSeries(steps, miss_time_share(rows))


def _with_names(rows: sa.FromClause) -> sa.Subquery:
    """Add `workflow` and `origin`. Several label sets can have one workflow's name, above all after a rename."""
    query = sa.select(rows, labelsets.c.workflow, labelsets.c.origin)
    return query.join(labelsets, rows.c.labels == labelsets.c.id).subquery()


def _reported_in(scope: Scope, period: Period) -> list[sa.ColumnElement[bool]]:
    return [*scope.on(caches), caches.c.last_seen > period.start, caches.c.first_seen < period.end]


def _rounded(count: float | None) -> int | None:
    return None if count is None else round(count)
