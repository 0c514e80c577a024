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

    lookups: Annotated[int, Meta(ge=1, le=MAX_COUNT)]
    first_sightings: Count
    reuses: Annotated[list[Count], Meta(max_length=40 * BINS_PER_DOUBLING)]
    sample_rate: Annotated[float, Meta(ge=1e-12, le=1)]
    skipped_batches: Count = 0  # that came faster than they could be sampled


class TableReport(Struct, kw_only=True, omit_defaults=True):
    """What one cache did in `elapsed_us`. It may combine several `tables`."""

    name: Text
    elapsed_us: Count
    tiers: dict[Tier, tuple[Count, Count]] = {}  # hits and misses of each batch's distinct keys
    stages: Annotated[dict[Text, tuple[Count, Count]], Meta(max_length=MAX_STAGES)] = {}  # calls and µs
    default_rows: Count = 0
    tables: Annotated[list[Text], Meta(max_length=MAX_TABLES)] = []
    tbe_id: Count | None = None
    row_bytes: Count | None = None
    capacity_rows: Count | None = None
    curve: Reuse | None = None


class CacheRow(Struct, kw_only=True, omit_defaults=True):
    """One process's caches in one minute."""

    minute: Annotated[int, Meta(ge=0, le=LAST_MOMENT, multiple_of=MINUTE)]
    owner: Owner
    rank: Annotated[int, Meta(ge=0, le=MAX_RANK)] | None = None
    tables: Annotated[list[TableReport], Meta(min_length=1, max_length=MAX_TABLES)]
