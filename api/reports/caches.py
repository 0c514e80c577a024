"""Hit rates by table and in aggregate, beside SM efficiency over the same minutes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from ...core.answers.caches import CacheFigures, CachePoint, Caches, CacheTable, StageTime, TierCounts
from ...core.figures.cache_curve import build_curve
from ...core.figures.metrics import SM_ACTIVE, Totals
from ...core.text import clean_name
from ...core.times import to_datetime
from ...core.wire.batch import Origin
from ...core.wire.cache import TIERS, Reuse, Tier
from ..store.caches.rows import cache_counts, cache_ranks, cache_stages, caches
from ..store.caches.sums import Scope, Sums, hit_rate, miss_time_share, rows_in, summed, tier_counts
from ..store.rollups.periods import Period, read_horizon
from ..store.usage.sums import Selection, select_jobs, totals_by
from ..store.usage.tables import labelsets
from .workflows import series_step, unknown

LATEST_RANKS = 16  # whose curves make up a table's
_RATE_NAMES: dict[Tier, str] = {"l1": "ssd_tbe.prefetch.{}l1_hit_rate_pct", "dram": "dram_kv.{}hit_rate_pct"}

_CACHE = ("workflow", "name")

Key = tuple[str, str]  # the values of `_CACHE`


def describe_caches(
    connection: sa.Connection,
    selection: Selection,
    period: Period,
    *,
    rank: int | None = None,
    target: float = 0.95,
    limit: int = 500,
    offset: int = 0,
) -> Caches:
    """Tables come most misses first. A workflow that reported no cache has no rows; an unknown one is refused."""
    scope = Scope(selection, rank)
    counts = _by_cache(connection, _table_counts(scope, period))
    stage_rows = _named(rows_in(cache_stages, scope, period))
    stages = _by_cache(connection, summed(stage_rows, cache_stages, [*_CACHE, "stage"]))
    facts = _by_cache(connection, _latest_facts(scope, period))
    named = selection.workflow is not None or selection.job is not None
    if not counts and named and not connection.scalar(select_jobs(1).where(*selection.on_jobs()).limit(1)):
        raise unknown(connection, selection)
    ids = _tbe_ids({key: _latest(facts[key], "tbe_id") for key in counts})
    tiers = {key: tier_counts(sums) for key, sums in counts.items()}
    order = sorted(counts, key=lambda key: (-next(iter(tiers[key].values()), (0, 0))[1], key))
    rows = [
        _table(key, counts[key], stages[key], facts[key], ids[key], target) for key in order[offset:][:limit]
    ]
    every = [row for sums in counts.values() for row in sums]
    tables = {name for key in counts for name in _tables(key, facts[key])}
    aggregate = _figures(every, itertools.chain(*stages.values()), tables)
    aggregate["jobs"], aggregate["ranks"], origins = _reporters(connection, scope, period)
    step_s, series, sm_efficiency, time_share = (
        _series(connection, scope, period) if counts else (None, [], None, None)
    )
    metrics = _rates("", tier_counts(every))
    for row in rows:
        metrics |= _metrics(row.tbe_id, tiers[row.workflow, row.name])
    return Caches(
        **period.dates(),
        workflow=selection.workflow,
        origins=origins,
        aggregate=CacheFigures(**aggregate),
        miss_time_share=time_share,
        sm_efficiency=sm_efficiency,
        total=len(order),
        rows=rows,
        metrics=metrics,
        step_s=step_s,
        series=series,
    )


def _named(rows: sa.FromClause) -> sa.Subquery:
    """Several label sets can have one workflow's name, above all after a rename."""
    joined = sa.select(rows, labelsets.c.workflow, labelsets.c.origin).join(
        labelsets, rows.c.labels == labelsets.c.id
    )
    return joined.subquery()


def _table_counts(scope: Scope, period: Period) -> sa.Select[Any]:
    """Ranks may differ in their tiers, so each one's overall figures are found before they are added up."""
    rows = _named(rows_in(cache_counts, scope, period))
    ranks = summed(rows, cache_counts, [*_CACHE, "job", "host", "rank"]).subquery()
    in_memory = [(ranks.c[f"{tier}_hits"], ranks.c[f"{tier}_misses"]) for tier in TIERS[:-1]]
    return summed(ranks, cache_counts, _CACHE).add_columns(
        sa.func.count(ranks.c.job.distinct()).label("jobs"),
        sa.func.count().label("ranks"),
        sa.func.sum(sa.func.coalesce(*(hits + misses for hits, misses in in_memory))).label("lookups"),
        sa.func.sum(sa.func.coalesce(*(misses for _, misses in reversed(in_memory)))).label("memory_misses"),
    )


def _reporters(connection: sa.Connection, scope: Scope, period: Period) -> tuple[int, int, list[Origin]]:
    rows = _named(rows_in(cache_ranks, scope, period))
    ranks = sa.select(rows.c.origin, rows.c.job, rows.c.host, rows.c.rank).distinct().subquery()
    query = sa.select(ranks.c.origin, sa.func.count(ranks.c.job.distinct()), sa.func.count()).group_by(
        ranks.c.origin
    )
    found = connection.execute(query).all()
    return sum(row[1] for row in found), sum(row[2] for row in found), sorted(row[0] for row in found)


def _seen_in(period: Period) -> tuple[sa.ColumnElement[bool], ...]:
    return caches.c.last_seen > period.start, caches.c.first_seen < period.end


def _latest_facts(scope: Scope, period: Period) -> sa.Select[Any]:
    rows = _named(caches.select().where(*scope.on(caches), *_seen_in(period)).subquery())
    keys = [rows.c[name] for name in ("workflow", "labels", "job", "host", "rank", "name")]
    newest_first = rows.c.last_seen.desc(), rows.c.rank
    place = sa.func.row_number().over(partition_by=(rows.c.workflow, rows.c.name), order_by=newest_first)
    ranked = sa.select(*keys, place.label("place")).subquery()  # without the curves, which are slow to sort
    same = (column == ranked.c[column.name] for column in caches.primary_key)
    return sa.select(caches, ranked.c.workflow).where(ranked.c.place <= LATEST_RANKS, *same)


def _by_cache(connection: sa.Connection, query: sa.Select[Any]) -> dict[Key, list[Sums]]:
    groups: dict[Key, list[Sums]] = defaultdict(list)
    for row in connection.execute(query).mappings():
        groups[row["workflow"], row["name"]].append(row)
    return groups


def _latest(facts: Sequence[Sums], name: str) -> Any:
    known = [row for row in facts if row[name] is not None]
    return max(known, key=lambda row: (row["last_seen"], -row["rank"]))[name] if known else None


def _tables(key: Key, facts: Sequence[Sums]) -> set[str]:
    """A cache that lists no tables is one table, unless its name is only a TBE's number."""
    listed = {
        clean_name(name)
        for text in {row["tables"] for row in facts} - {None}
        for name in msgspec.json.decode(text)
    }
    return listed or (set() if re.fullmatch(r"tbe(_id)?\d+", key[1]) else {key[1]})


def _tbe_ids(given: dict[Key, int | None]) -> dict[Key, int]:
    """The job's own number for each cache, or else the lowest that is free."""
    ids: dict[int, Key] = {}
    taken = set(given.values())
    free = (number for number in itertools.count() if number not in taken)
    for key in sorted(given):
        number = given[key]
        ids[next(free) if number is None or number in ids else number] = key
    return {key: number for number, key in ids.items()}


def _table(
    key: Key, counts: list[Sums], stages: list[Sums], facts: list[Sums], tbe_id: int, target: float
) -> CacheTable:
    reuses = [msgspec.json.decode(row["curve"], type=Reuse) for row in facts if row["curve"]]
    row_bytes = _latest(facts, "row_bytes")
    return CacheTable(
        **_figures(counts, stages, _tables(key, facts)),
        workflow=key[0],
        name=key[1],
        tbe_id=tbe_id,
        capacity_rows=_latest(facts, "capacity_rows"),
        row_bytes=row_bytes,
        curve=build_curve(reuses, target, row_bytes) if reuses else None,
    )


def _figures(rows: list[Sums], stages: Iterable[Sums], tables: set[str]) -> dict[str, Any]:
    tiers = tier_counts(rows)
    known = [row for row in rows if row["lookups"] is not None]
    lookups = round(sum(row["lookups"] for row in known))
    misses = round(
        sum(min(row["memory_misses"], row["lookups"]) for row in known)
    )  # tiers are read moments apart
    return {
        "tables": sorted(tables),
        "jobs": sum(row["jobs"] for row in rows),
        "ranks": sum(row["ranks"] for row in rows),
        "lookups": lookups if known else None,
        **{f"{tier}_hit_rate": hit_rate(tiers.get(tier)) for tier in TIERS},
        "overall_hit_rate": hit_rate((lookups - misses, misses)),
        "tiers": {tier: TierCounts(*counts) for tier, counts in tiers.items()},
        "default_rows": round(sum(row["default_rows"] for row in rows)),
        "stages": _stage_times(stages),
    }


def _stage_times(stages: Iterable[Sums]) -> list[StageTime]:
    calls, total_us = defaultdict(float), defaultdict(float)
    for row in stages:
        calls[row["stage"]] += row["calls"]
        total_us[row["stage"]] += row["total_us"]
    longest_first = sorted(filter(calls.get, calls), key=lambda name: (-total_us[name], name))
    return [
        StageTime(name, round(calls[name]), total_us[name] / 1e6, total_us[name] / calls[name] / 1000)
        for name in longest_first
    ]


def _rates(prefix: str, tiers: dict[Tier, tuple[int, int]]) -> dict[str, float]:
    rates = {name.format(prefix): hit_rate(tiers.get(tier)) for tier, name in _RATE_NAMES.items()}
    return {name: 100 * rate for name, rate in rates.items() if rate is not None}


def _metrics(tbe_id: int, tiers: dict[Tier, tuple[int, int]]) -> dict[str, float]:
    metrics = _rates(f"tbe_id{tbe_id}.", tiers)
    for kind, count in zip(("hit", "miss"), tiers.get("dram", ()), strict=False):
        metrics[f"dram_kv.perf.get.tbe_id{tbe_id}.dram_read_{kind}_count"] = count
    return metrics


def _series(
    connection: sa.Connection, scope: Scope, period: Period
) -> tuple[int, list[CachePoint], float | None, float | None]:
    """The step, the steps in which caches reported, and SM efficiency and miss time over just those."""
    seen = sa.select(sa.func.min(caches.c.first_seen), sa.func.max(caches.c.last_seen))
    first, last = connection.execute(seen.where(*scope.on(caches), *_seen_in(period))).one()
    horizon = read_horizon(connection)
    first -= first % horizon.finest_at(first)
    last += -last % horizon.finest_at(last - 1)
    step, active = series_step(
        connection, scope.selection, Period(max(period.start, first), min(period.end, last))
    )
    query = summed(rows_in(cache_ranks, scope, active, step), cache_ranks, ["t"]).order_by("t")
    steps = connection.execute(query).mappings().all()
    gpus, whole, points = totals_by(connection, scope.selection, active, ["t"], step=step), Totals(), []
    for sums in steps:
        totals, tiers = gpus.get((sums["t"],)) or Totals(), tier_counts([sums])
        whole.merge(totals)
        rates = hit_rate(tiers.get("l1")), hit_rate(tiers.get("dram"))
        points.append(
            CachePoint(to_datetime(sums["t"]), *rates, miss_time_share([sums]), totals.mean(SM_ACTIVE))
        )
    return step, points, whole.mean(SM_ACTIVE), miss_time_share(steps)
