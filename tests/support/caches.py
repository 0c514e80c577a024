"""A reference LRU cache, and cache counters as a daemon would send them."""

from collections import OrderedDict

from warpwatch.core.records import Owner
from warpwatch.core.wire.cache import CacheRow, TableReport


def lru_counts(batches, capacity):
    """Each batch's hits and distinct keys. A batch is looked up whole before any of it is inserted."""
    held, counts = OrderedDict(), []
    for batch in batches:
        keys = list(dict.fromkeys(reversed(batch.tolist())))[::-1]
        counts.append((sum(key in held for key in keys), len(keys)))
        for key in keys:
            held[key] = held.pop(key, None)
        while len(held) > capacity:
            held.popitem(last=False)
    return counts


def lru_hit_rate(batches, capacity):
    hits, lookups = map(sum, zip(*lru_counts(batches, capacity), strict=True))
    return hits / lookups


def table(name, *, miss_s=None, **fields):
    """`l1=(hits, misses)` and the like, over one minute."""
    tiers = {tier: fields.pop(tier) for tier in ("l1", "dram", "l2", "ssd") if tier in fields}
    if miss_s is not None:
        fields["stages"] = {"miss": (100, round(miss_s * 1e6))}
    return TableReport(name=name, elapsed_us=60_000_000, tiers=tiers, **fields)


def row(minute, *tables, workflow="ads", rank=0, **owner):
    owner = Owner(workflow=workflow, **{"job": f"{workflow}-1"} | owner)
    return CacheRow(minute=minute, owner=owner, rank=rank, tables=list(tables))
