"""Works out caches' hit rates, by table and in aggregate, beside SM efficiency over the same minutes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from ...core.answers.caches import CacheFigures, CachePoint, Caches, CacheTable, StageTime, TierCounts
from ...core.figures.cache_curve import build_curve
from ...core.figures.metrics import SM_ACTIVE, Totals
from ...core.text import clean_name
from ...core.times import to_datetime
from ...core.wire.cache import TIERS, WATCHED_STAGE, Reuse, Tier
from ..store.caches import by_cache
from ..store.caches.by_cache import CacheCounts, CacheKey, RankFacts, StageSum, Tiers
from ..store.caches.sums import Scope, hit_rate
from ..store.db.database import Connection
from ..store.rollups.periods import Period, read_horizon
from ..store.usage.sums import Among, Selection, totals_by
from .selections import plan_series, require_known_if_named

LATEST_RANKS = 16  # whose curves make up a table's
_RATE_NAMES: dict[Tier, str] = {"l1": "ssd_tbe.prefetch.{}l1_hit_rate_pct", "dram": "dram_kv.{}hit_rate_pct"}


class _Series(NamedTuple):
    """The steps in which caches reported, and two figures over just those steps."""

    step_s: int | None
    points: list[CachePoint]
    sm_efficiency: float | None
    miss_time_share: float | None


def describe_caches(
    connection: Connection,
    selection: Selection,
    period: Period,
    *,
    rank: int | None = None,
    target: float = 0.95,
    limit: int = 500,
    offset: int = 0,
) -> Caches:
    """Describe a page of caches, most misses first, and all of them together.

    A workflow that reported no cache has no rows; an unknown one is refused.
    """
    scope = Scope(selection, rank)
    counts = by_cache.counts_by_cache(connection, scope, period)
    if not counts:
        require_known_if_named(connection, selection)
    stages = by_cache.stages_by_cache(connection, scope, period)
    facts = by_cache.facts_by_cache(connection, scope, period, LATEST_RANKS)
    reporters = by_cache.count_reporters(connection, scope, period)
    # GPU use is that of the workflows with caches, which the rest of the fleet's would drown.
    with_caches = scope._replace(selection=Among.of(selection, {key.workflow for key in counts}))
    series = _series(connection, with_caches, period) if counts else _Series(None, [], None, None)
    ids = _tbe_ids({key: _latest(facts[key], "tbe_id") for key in counts})
    page = sorted(counts, key=lambda key: (-_first_tier_misses(counts[key]), key))[offset : offset + limit]
    tables = {name for key in counts for name in _table_names(key, facts[key])}
    aggregate = _figures(counts.values(), itertools.chain(*stages.values()), tables)
    metrics = _named_rates("", _add_tiers(counts.values()))
    for key in page:
        metrics |= _named_metrics(ids[key], counts[key].tiers)
    return Caches(
        **period.dates(),
        workflow=selection.workflow,
        origins=reporters.origins,
        aggregate=CacheFigures(**aggregate, jobs=reporters.jobs, ranks=reporters.ranks),
        miss_time_share=series.miss_time_share,
        sm_efficiency=series.sm_efficiency,
        total=len(counts),
        rows=[_row(key, counts[key], stages[key], facts[key], ids[key], target) for key in page],
        metrics=metrics,
        step_s=series.step_s,
        series=series.points,
    )


def _first_tier_misses(counts: CacheCounts) -> int:
    return next((misses for _, misses in counts.tiers.values()), 0)


def _latest(facts: Sequence[RankFacts], field: str) -> int | None:
    """Return the value from the rank that reported it last, or from the lowest of several."""
    known = [each for each in facts if getattr(each, field) is not None]
    return getattr(max(known, key=lambda each: (each.last_seen, -each.rank)), field) if known else None


def _table_names(key: CacheKey, facts: Sequence[RankFacts]) -> set[str]:
    """Name a cache's tables. One that lists none is one table, unless its name is only a TBE's number."""
    lists = {each.tables_json for each in facts if each.tables_json}
    listed = {clean_name(name) for text in lists for name in msgspec.json.decode(text)}
    return listed or (set() if re.fullmatch(r"tbe(_id)?\d+", key.name) else {key.name})


def _tbe_ids(given: dict[CacheKey, int | None]) -> dict[CacheKey, int]:
    """Give each cache the job's own number for it, or else the lowest that is free."""
    ids: dict[int, CacheKey] = {}
    taken = set(given.values())
    free = (number for number in itertools.count() if number not in taken)
    for key in sorted(given):
        number = given[key]
        ids[next(free) if number is None or number in ids else number] = key
    return {key: number for number, key in ids.items()}


def _row(
    key: CacheKey,
    counts: CacheCounts,
    stages: list[StageSum],
    facts: list[RankFacts],
    tbe_id: int,
    target: float,
) -> CacheTable:
    reuses = [msgspec.json.decode(each.curve_json, type=Reuse) for each in facts if each.curve_json]
    row_bytes, capacity_rows = _latest(facts, "row_bytes"), _latest(facts, "capacity_rows")
    return CacheTable(
        **_figures([counts], stages, _table_names(key, facts)),
        jobs=counts.jobs,
        ranks=counts.ranks,
        workflow=key.workflow,
        name=key.name,
        tbe_id=tbe_id,
        has_cache=bool(counts.tiers) or capacity_rows != 0,
        capacity_rows=capacity_rows,
        row_bytes=row_bytes,
        curve=build_curve(reuses, target, row_bytes) if reuses else None,
    )


def _figures(caches: Collection[CacheCounts], stages: Iterable[StageSum], tables: set[str]) -> dict[str, Any]:
    """Return the fields of `CacheFigures` that add up over caches, which jobs and ranks do not."""
    tiers, times = _add_tiers(caches), _stage_times(stages)
    watched = next((stage.calls for stage in times if stage.name == WATCHED_STAGE), None)
    known = [each.lookups for each in caches if each.lookups is not None]
    lookups = sum(known)
    # Tiers are read moments apart, so the last one can have more misses than the first has lookups.
    misses = sum(min(each.memory_misses or 0, each.lookups or 0) for each in caches)
    return {
        "tables": sorted(tables),
        "lookups": lookups if known else watched,  # a watched table may also be in a cache that counts
        **{f"{tier}_hit_rate": hit_rate(tiers.get(tier)) for tier in TIERS},
        "overall_hit_rate": hit_rate((lookups - misses, misses)),
        "tiers": {tier: TierCounts(*counts) for tier, counts in tiers.items()},
        "default_rows": sum(each.default_rows for each in caches),
        "stages": [stage for stage in times if stage.name != WATCHED_STAGE],
    }


def _add_tiers(caches: Collection[CacheCounts]) -> Tiers:
    return {
        tier: (sum(hits for hits, _ in known), sum(misses for _, misses in known))
        for tier in TIERS
        if (known := [each.tiers[tier] for each in caches if tier in each.tiers])
    }


def _stage_times(stages: Iterable[StageSum]) -> list[StageTime]:
    calls, total_us = defaultdict(float), defaultdict(float)
    for each in stages:
        calls[each.stage] += each.calls
        total_us[each.stage] += each.total_us
    longest_first = sorted(filter(calls.get, calls), key=lambda name: (-total_us[name], name))
    return [
        StageTime(name, round(calls[name]), total_us[name] / 1e6, total_us[name] / calls[name] / 1000)
        for name in longest_first
    ]


def _named_rates(prefix: str, tiers: Tiers) -> dict[str, float]:
    """Return hit rates in per cent, under the names of the answer's `metrics`."""
    rates = {name.format(prefix): hit_rate(tiers.get(tier)) for tier, name in _RATE_NAMES.items()}
    return {name: 100 * rate for name, rate in rates.items() if rate is not None}


def _named_metrics(tbe_id: int, tiers: Tiers) -> dict[str, float]:
    metrics = _named_rates(f"tbe_id{tbe_id}.", tiers)
    for kind, count in zip(("hit", "miss"), tiers.get("dram", ()), strict=False):
        metrics[f"dram_kv.perf.get.tbe_id{tbe_id}.dram_read_{kind}_count"] = count
    return metrics


def _series(connection: Connection, scope: Scope, period: Period) -> _Series:
    first, last = by_cache.first_to_last_report(connection, scope, period) or period
    horizon = read_horizon(connection)
    first -= first % horizon.finest_at(first)
    last += -last % horizon.finest_at(last - 1)
    plan = plan_series(connection, scope.selection, Period(max(period.start, first), min(period.end, last)))
    counts = by_cache.counts_by_step(connection, scope, plan.covered, plan.step)
    gpu_use = totals_by(connection, scope.selection, plan.covered, ["t"], step=plan.step)
    whole, points = Totals(), []
    for step in counts.steps:
        totals = gpu_use.get((step.t,)) or Totals()
        whole.merge(totals)
        rates = hit_rate(step.tiers.get("l1")), hit_rate(step.tiers.get("dram"))
        points.append(CachePoint(to_datetime(step.t), *rates, step.miss_time_share, totals.mean(SM_ACTIVE)))
    return _Series(plan.step, points, whole.mean(SM_ACTIVE), counts.miss_time_share)
