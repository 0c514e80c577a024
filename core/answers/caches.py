"""What the API answers about embedding caches. docs/cache-telemetry.md defines each figure."""

from datetime import datetime

from msgspec import Struct

from ..wire.batch import Origin
from ..wire.cache import Tier
from .usage import Dated


class TierCounts(Struct):
    hits: int  # Lookups that the tier served
    misses: int  # Lookups that reached the tier, and that it did not serve


class StageTime(Struct):
    name: str  # The job's name for the stage. `miss` is the time spent serving misses
    calls: int  # How often it ran, over all ranks
    total_s: float  # Seconds that it took, over all ranks
    mean_ms: float  # Milliseconds for one call


class CacheFigures(Struct, kw_only=True):
    """Each tier's rate is of the lookups that reached it."""

    tables: list[str]  # The embedding tables that these figures combine (empty if the job did not say)
    jobs: int  # How many jobs reported
    ranks: int  # How many ranks reported, in all those jobs
    lookups: int | None  # Keys asked for, counting each once a batch (null if they were not counted)
    # Share of lookups that the GPU's cache served (0 to 1; null if it reported none)
    l1_hit_rate: float | None
    # Share of the lookups that reached host memory which it served (0 to 1; null if it reported none)
    dram_hit_rate: float | None
    # Share of the lookups that reached the L2 cache which it served (0 to 1; null if it reported none)
    l2_hit_rate: float | None
    # Share of the lookups that reached the SSD which found their row (0 to 1; null if it reported none)
    ssd_hit_rate: float | None
    # Share of lookups served before the SSD (0 to 1; null if no tier counted any)
    overall_hit_rate: float | None
    tiers: dict[Tier, TierCounts]  # The counts of each tier that reported
    default_rows: int  # Keys that got a default row instead of their own
    stages: list[StageTime]  # The stages that the job timed, longest first


class CurvePoint(Struct):
    rows: int  # The size of one rank's cache, in rows
    bytes: int | None  # The same in bytes (null if the size of a row is unknown)
    hit_rate: float  # The estimated share of lookups that it would serve (0 to 1)


class Curve(Struct, kw_only=True):
    """Estimated hit rates of one rank's LRU cache, by size. `rows` and `bytes` are what `target` needs."""

    target: float  # The hit rate that was asked for (0 to 1)
    reachable: bool  # Whether any size reaches it
    rows: int | None  # The least size that does, in rows (null if none does)
    bytes: int | None  # The same in bytes (null if none does, or the size of a row is unknown)
    best_hit_rate: float  # Of a cache that never evicts, and misses only first sightings (0 to 1)
    advice: str  # The size to choose, in words
    lookups: int  # How many lookups the estimate rests on
    sample_rate: float  # The share of keys that were sampled, by the rank that sampled fewest (0 to 1)
    skipped_batches: int  # As in Reuse
    points: list[CurvePoint]  # The curve, from the smallest size


class CacheTable(CacheFigures, kw_only=True):
    name: str  # The job's name for the cache
    workflow: str  # The workflow that reported it
    tbe_id: int  # The N of `tbe_idN` in the names of `metrics`: the job's own number, or else a free one
    has_cache: bool  # False for tables that the job says have no cache
    capacity_rows: int | None  # Rows that one rank's cache holds, as last reported (null if unknown)
    row_bytes: int | None  # Bytes in a row, as last reported (null if unknown)
    curve: Curve | None  # Hit rates by size (null if the job did not sample its keys)


class CachePoint(Struct):
    time: datetime  # As in Point
    l1_hit_rate: float | None  # As in CacheFigures
    dram_hit_rate: float | None  # As in CacheFigures
    miss_time_share: float | None  # As in Caches
    sm_efficiency: float | None  # As in Figures


class Caches(Dated, kw_only=True):
    workflow: str | None  # The workflow that was asked for (null for all)
    origins: list[Origin]  # As in Ranking
    aggregate: CacheFigures  # All the selected caches together, on this page or not
    # Share of the job's time spent serving cache misses (0 to 1; null if it timed none)
    miss_time_share: float | None
    # SM efficiency over just the steps of `series` (0 to 1; null if not measured)
    sm_efficiency: float | None
    total: int  # As in Ranking
    rows: list[CacheTable]  # A page of caches, with the most misses first
    metrics: dict[str, float]  # Hit rates in per cent, and counts, under FBGEMM's names
    step_s: int | None  # Seconds that each point of `series` covers (null if no cache reported)
    series: list[CachePoint]  # A point for each step in which a cache reported
