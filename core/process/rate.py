"""Limits how often each caller may do something."""

import time
from collections.abc import Hashable

MOST_BUCKETS = 200_000


class RateLimit:
    """A token bucket for each key."""

    def __init__(self, per_s: float, burst: float) -> None:
        self._per_s, self._burst = per_s, burst
        self._buckets: dict[Hashable, tuple[float, float]] = {}

    def spend(self, key: Hashable, tokens: float = 1) -> bool:
        """Take tokens from a key's bucket, or return False if it is empty. Taking too many leaves a debt."""
        now = time.monotonic()
        left, then = self._buckets.get(key, (self._burst, now))
        left = min(self._burst, left + (now - then) * self._per_s)
        if left < 1:
            return False
        if len(self._buckets) >= MOST_BUCKETS:
            self._buckets.clear()
        self._buckets[key] = (left - tokens, now)
        return True
