"""A sampled miss-ratio curve: how often an LRU cache of any size would hit. Uses the job's own torch.

A key hits in an LRU cache if fewer distinct keys than the cache holds were used since its last use. That
distance is measured on a hashed sample of the keys (SHARDS, Waldspurger and others, FAST 2015), which shrinks
as needed to keep memory fixed.
"""

from __future__ import annotations

import threading
from time import monotonic
from typing import Any

import torch

BINS_PER_DOUBLING = 8  # bin i counts reuses that first hit in a cache of 2 ** (i / 8) rows
BINS = 40 * BINS_PER_DOUBLING
TRACKED_KEYS = 1 << 16
BLOCK_BATCHES = 64
BLOCK_S = 10.0
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_LOWEST = -(2**63)


class ReuseSampler:
    """Counts each distinct key of a batch once, as hit rates do."""

    def __init__(self, tracked_keys: int = TRACKED_KEYS) -> None:
        # Plain numbers, as core/wire/cache.py's `Reuse`, so that the thread that sends them needs no torch.
        self.summary: dict[str, Any] | None = None
        self._measured_at = monotonic()
        self.skipped_batches = 0
        self._most = tracked_keys
        self._lock = threading.Lock()
        self._rate = 1.0
        self._stack = torch.empty(0, dtype=torch.int64, device="cpu")  # sampled hashes, oldest first
        self._block: list[torch.Tensor] = []
        self._block_keys = 0
        self._lookups = 0
        self._first = 0.0
        self._bins = torch.zeros(BINS, dtype=torch.float64, device="cpu")

    def observe(self, keys: torch.Tensor, distinct: bool = False) -> int:
        """Add one batch of keys on the CPU, and return how many are distinct."""
        if not keys.numel():
            return 0
        hashes = keys.reshape(-1).long() * _GOLDEN  # one to one, and it spreads neighbouring keys evenly
        if not distinct:
            hashes = _last_uses(hashes)
        with self._lock:
            self._lookups += len(hashes)
            self._block.append(self._sample(hashes))
            self._block_keys += len(self._block[-1])
            full = self._block_keys >= self._most or len(self._block) >= BLOCK_BATCHES
            if full or monotonic() - self._measured_at > BLOCK_S:
                self._measure()
        return len(hashes)

    def _sample(self, hashes: torch.Tensor) -> torch.Tensor:
        return hashes if self._rate == 1 else hashes.masked_select(hashes < _LOWEST + int(self._rate * 2**64))

    def _measure(self) -> None:
        while self._block_keys > 2 * self._most:
            self._thin()
        history = torch.cat([self._stack, *self._block])
        previous = _previous_use(history)
        latest = torch.ones(len(history) + 1, dtype=torch.int32, device="cpu")  # [-1] stands for "never"
        start, depths = len(self._stack), []
        for batch in self._block:
            before = previous[start : start + len(batch)]
            rank = latest.cumsum(0, dtype=torch.int32)
            depths.append(rank[start - 1] - rank.index_select(0, before.clamp(min=0)))
            latest.index_fill_(0, before, 0)
            start += len(batch)
        reused = previous[len(self._stack) :] >= 0
        self._count(torch.cat(depths)[reused], len(reused))
        self._stack, self._block, self._block_keys = history[latest[:-1].bool()], [], 0
        while len(self._stack) > self._most:
            self._thin()
        self._publish()

    def _count(self, depths: torch.Tensor, uses: int) -> None:
        rows_needed = depths.double() / self._rate + 1
        bins = (rows_needed.log2() * BINS_PER_DOUBLING).ceil().long().clamp(max=BINS - 1)
        self._bins = self._bins + torch.bincount(bins, minlength=BINS).double() / self._rate
        self._first += (uses - len(depths)) / self._rate

    def _thin(self) -> None:
        self._rate *= 0.75
        self._stack = self._sample(self._stack)
        self._block = [self._sample(batch) for batch in self._block]
        self._block_keys = sum(map(len, self._block))

    def settle(self) -> dict[str, Any] | None:
        """Bring `summary` up to date, and return it."""
        with self._lock:
            if self._block:
                self._measure()
        return self.summary

    def _publish(self) -> None:
        reuses = [round(count) for count in self._bins.tolist()]
        while reuses and not reuses[-1]:
            reuses.pop()
        self._measured_at = monotonic()
        self.summary = {
            "lookups": self._lookups,
            "first_sightings": round(self._first),
            "reuses": reuses,
            "sample_rate": self._rate,
            "skipped_batches": self.skipped_batches,
        }


def _last_uses(batch: torch.Tensor) -> torch.Tensor:
    """Distinct values in the order of their last use, which decides what a cache smaller than a batch keeps."""
    ordered, at = batch.sort(stable=True)
    repeated = torch.zeros_like(batch, dtype=torch.bool).scatter_(0, at[:-1], ordered[1:] == ordered[:-1])
    return batch.masked_select(~repeated)


def _previous_use(history: torch.Tensor) -> torch.Tensor:
    """Give the place where each entry's value last stood before it, or -1."""
    ordered, at = history.sort(stable=True)
    previous = torch.full_like(at, -1)
    previous[at[1:]] = torch.where(ordered[1:] == ordered[:-1], at[:-1], -1)
    return previous
