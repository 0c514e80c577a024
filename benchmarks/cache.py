"""Cache lookups beside `torch.index_select`, the cost of reporting, and the miss-ratio curve's error.

python -m benchmarks.cache
"""

import statistics
import time

import numpy as np
import torch

from benchmarks.measure import report
from warpwatch.workloads.cache.embedding import EmbeddingCache
from warpwatch.workloads.cache.keys import PowerLaw
from warpwatch.workloads.cache.table import Table

ROWS = 630_000
ROUNDS = 7


def cpu_seconds_each(action, batches):
    started = time.process_time()
    for batch in batches:
        action(batch)
    return (time.process_time() - started) / len(batches)


def lookups(key_count, width):
    """Each round has fresh keys, so the cache misses and evicts. Both sides write to a buffer they reuse."""
    random = np.random.default_rng(0)
    vectors = random.random((ROWS, width), np.float32)
    sparse_keys = random.integers(-(2**63), 2**63, ROWS)
    whole, out = torch.from_numpy(vectors), torch.empty(key_count, width)
    for kind, keys, target in (("dense", None, 3), ("sparse", sparse_keys, 10)):
        cache = EmbeddingCache(Table(kind, vectors, keys), ROWS // 5, device="cpu")
        floors, times = [], []
        for _ in range(1 + ROUNDS):
            rows = [PowerLaw(ROWS, 1.2).draw(random, key_count) for _ in range(2_000_000 // key_count)]
            floor_batches = [torch.from_numpy(batch.copy()) for batch in rows]
            floors.append(
                cpu_seconds_each(lambda batch: torch.index_select(whole, 0, batch, out=out), floor_batches)
            )
            batches = [torch.from_numpy(batch.copy() if keys is None else keys[batch]) for batch in rows]
            times.append(cpu_seconds_each(lambda batch, cache=cache: cache.lookup(batch, out), batches))
        floor, cost = statistics.median(floors[1:]), statistics.median(times[1:])
        l1 = cache.stats()["l1"]
        what = f"{key_count:,} {kind} keys x {width}, {l1['misses'] / sum(l1.values()):.0%} missing"
        report(f"{what}: {cost * 1e6:,.0f} us over {floor * 1e6:,.1f} us", cost / floor, "x", at_most=target)


def main():
    torch.set_num_threads(1)
    for key_count in (2000, 100_000):
        for width in (16, 128):
            lookups(key_count, width)


if __name__ == "__main__":
    main()
