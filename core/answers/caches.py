"""What the API answers about embedding caches. docs/cache-telemetry.md defines each figure."""

from datetime import datetime

from msgspec import Struct

from ..wire.batch import Origin
from ..wire.cache import Tier
from .usage import Dated


class TierCounts(Struct):
    hits: int
    misses: int


class StageTime(Struct):
    name: str
    calls: int
    total_s: float
    mean_ms: float


class CacheFigures(Struct, kw_only=True):
    """Each tier's rate is of the lookups that reached it."""

    tables: list[str]  # that these figures combine; empty if the job did not say
    jobs: int
    ranks: int  # that reported, in all those jobs
    lookups: int | None
    l1_hit_rate: float | None
    dram_hit_rate: float | None
    l2_hit_rate: float | None
    ssd_hit_rate: float | None
    overall_hit_rate: float | None  # served before the SSD
    tiers: dict[Tier, TierCounts]
    default_rows: int
    stages: list[StageTime]


class CurvePoint(Struct):
    rows: int
    bytes: int | None
    hit_rate: float


class Curve(Struct, kw_only=True):
    """Estimated hit rates of one rank's LRU cache, by size. `rows` and `bytes` are what `target` needs."""

    target: float
    reachable: bool
    rows: int | None
    bytes: int | None
    best_hit_rate: float  # of a cache that never evicts, and misses only first sightings
    advice: str
    lookups: int
    sample_rate: float
    skipped_batches: int
    points: list[CurvePoint]


class CacheTable(CacheFigures, kw_only=True):
    name: str
    workflow: str
    tbe_id: int  # the N in its `metrics`
    has_cache: bool
    capacity_rows: int | None
    row_bytes: int | None
    curve: Curve | None


class CachePoint(Struct):
    time: datetime
    l1_hit_rate: float | None
    dram_hit_rate: float | None
    miss_time_share: float | None
    sm_efficiency: float | None


class Caches(Dated, kw_only=True):
    workflow: str | None
    origins: list[Origin]
    aggregate: CacheFigures
    miss_time_share: float | None
    sm_efficiency: float | None  # over the steps of `series`
    total: int
    rows: list[CacheTable]
    metrics: dict[str, float]  # under FBGEMM's names
    step_s: int | None
    series: list[CachePoint]
