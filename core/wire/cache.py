"""Embedding-cache counts, as jobs report them and daemons send them on. Spools hold these on disk."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..records import Owner
from ..text import MAX_NAME
from ..times import LAST_MOMENT, MINUTE

Tier = Literal["l1", "dram", "l2", "ssd"]
TIERS: tuple[Tier, ...] = ("l1", "dram", "l2", "ssd")  # in the order they are asked
MISS_STAGE = "miss"
WATCHED_STAGE = (
    "(watched)"  # takes no time: its calls are lookups that were seen going in, with no word of hits
)
MAX_TABLES = 257  # of one process, and one more that stands for the rest
MAX_STAGES = 16
MAX_COUNT = 10**15
MAX_RANK = 2**31 - 1
BINS_PER_DOUBLING = 8

Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Text = Annotated[str, Meta(max_length=MAX_NAME)]


class Reuse(Struct):
    """A process's reuse distances since it began. `reuses[i]` first hit in a cache of 2 ** (i / 8) rows.

    `lookups` is exact, and the other counts are scaled up from a sample of the keys.
    """

    lookups: Annotated[int, Meta(ge=1, le=MAX_COUNT)]  # Keys asked for
    first_sightings: Count  # Lookups of a key that had not been seen before
    # The other lookups, by the size of cache in which they first hit
    reuses: Annotated[list[Count], Meta(max_length=40 * BINS_PER_DOUBLING)]
    sample_rate: Annotated[float, Meta(ge=1e-12, le=1)]  # The share of keys that were sampled
    skipped_batches: Count = 0  # Batches that came faster than they could be sampled


class TableReport(Struct, kw_only=True, omit_defaults=True):
    """What one cache did in `elapsed_us`. It may combine several `tables`."""

    name: Text  # As in CacheTable
    elapsed_us: Count  # Microseconds that the report covers
    tiers: dict[Tier, tuple[Count, Count]] = {}  # Each tier's hits and misses, of each batch's distinct keys
    # Each stage's calls and microseconds
    stages: Annotated[dict[Text, tuple[Count, Count]], Meta(max_length=MAX_STAGES)] = {}
    default_rows: Count = 0  # As in CacheFigures
    tables: Annotated[list[Text], Meta(max_length=MAX_TABLES)] = []  # As in CacheFigures
    tbe_id: Count | None = None  # The job's own number for the cache (null if it has none)
    row_bytes: Count | None = None  # Bytes in a row (null if unknown)
    # Rows that the cache holds (0 if the tables have no cache; null if unknown)
    capacity_rows: Count | None = None
    curve: Reuse | None = None  # The process's reuse distances (null if this report has none)


class CacheRow(Struct, kw_only=True, omit_defaults=True):
    """One process's caches in one minute."""

    # The start of the minute, in Unix seconds
    minute: Annotated[int, Meta(ge=0, le=LAST_MOMENT, multiple_of=MINUTE)]
    owner: Owner  # Whose process it is
    rank: Annotated[int, Meta(ge=0, le=MAX_RANK)] | None = None  # As in Target
    tables: Annotated[list[TableReport], Meta(min_length=1, max_length=MAX_TABLES)]  # A report for each cache
