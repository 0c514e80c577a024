"""Report an embedding cache's hits, misses and stage times. No call raises, blocks or needs a daemon.

docs/cache-telemetry.md has examples.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic, perf_counter
from typing import Any
from zlib import crc32

from . import wire
from .link import report_regularly
from .unpatched import thread

TIERS = ("l1", "dram", "l2", "ssd")
MAX_TABLES = 256
MAX_STAGES = 16
MAX_NAME = 256
MAX_COUNT = 10**12
OTHER_TABLES = "(other tables)"
WATCHED_STAGE = "(watched)"
STALE_S = 300.0  # counts that waited longer for a daemon would be filed under the wrong minute
CURVE_EVERY_S = 60.0

_lock = thread.RLock()  # re-entrant, so that a signal handler may report too
_meters: dict[str, Meter] = {}
_reporting = False


class Meter:
    """What one table has done since the last message. `ignored` counts the calls that made no sense."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ignored = 0
        self.facts: dict[str, Any] = {}
        self.curve: Any = None  # a ReuseSampler
        self._earlier: dict[str, list[int]] = {}
        self._tiers: dict[str, list[int]] = {}
        self._restart()

    def totals(self) -> dict[str, list[int]]:
        """Give hits and misses by tier since the process began."""
        with _lock:
            sums = {tier: list(counts) for tier, counts in self._earlier.items()}
            for tier, (hits, misses) in self._tiers.items():
                earlier_hits, earlier_misses = sums.get(tier, (0, 0))
                sums[tier] = [earlier_hits + hits, earlier_misses + misses]
        return sums

    def _restart(self) -> None:
        self._clear()
        self._since = self._asked_at = self._curve_sent_at = monotonic()
        self._curve_sent = 0

    def _clear(self) -> None:
        self._earlier, self._tiers = self.totals(), {}
        self._stages: dict[str, list[float]] = {}
        self._default_rows = 0

    def count(self, tier: str, hits: int, misses: int) -> None:
        """Add lookups of distinct keys in "l1", "dram", "l2" or "ssd"."""
        try:
            if type(hits) is not int or type(misses) is not int:
                hits, misses = round(_number(hits)), round(_number(misses))
            if tier not in TIERS or not (0 <= hits < MAX_COUNT and 0 <= misses < MAX_COUNT):
                raise ValueError
            with _lock:
                sums = self._tiers.get(tier) or _begin(self._tiers, tier)
                sums[0] += hits
                sums[1] += misses
        except Exception:
            self.ignored += 1

    def time(self, stage: str, seconds: float, calls: int = 1) -> None:
        """Add `calls` runs of a stage that took `seconds` in all. "miss" is time lost waiting for missing rows."""
        try:
            if type(seconds) is not float or type(calls) is not int:
                seconds, calls = _number(seconds), round(_number(calls))
            if not (0 <= seconds < 1e6 and 0 < calls < MAX_COUNT):
                raise ValueError
            with _lock:
                sums = self._stages.get(stage) or self._new_stage(stage)
                sums[0] += calls
                sums[1] += seconds
        except Exception:
            self.ignored += 1

    def _new_stage(self, stage: str) -> list[float]:
        if stage != _short(stage) or len(self._stages) >= MAX_STAGES:
            raise ValueError
        return _begin(self._stages, stage)

    def stage(self, name: str) -> _Stage:
        """Time a `with` block by the host's clock."""
        return _Stage(self, name)

    def watched(self, lookups: int) -> None:
        """Add lookups of distinct keys whose hits are unknown. Even 0 reports that the table is in use."""
        with suppress(Exception), _lock:
            (self._stages.get(WATCHED_STAGE) or self._new_stage(WATCHED_STAGE))[0] += lookups

    def defaulted(self, rows: int) -> None:
        """Add rows that were answered with a default value instead of their own."""
        try:
            rows = round(_number(rows))
            if not 0 <= rows < MAX_COUNT:
                raise ValueError
            with _lock:
                self._default_rows += rows
        except Exception:
            self.ignored += 1

    def take(self) -> dict[str, Any] | None:
        """Return and reset the counts since the last call, as core/wire/cache.py's `TableReport`."""
        now = monotonic()
        with _lock:
            if now - self._asked_at > STALE_S:
                self._restart()
            tiers, stages, default_rows, self._asked_at = self._tiers, self._stages, self._default_rows, now
            self._clear()
        curve = self._curve_if_due(now)
        if not (tiers or stages or default_rows or curve):
            return None
        elapsed, self._since = now - self._since, now
        return {
            "name": self.name,
            "elapsed_us": round(elapsed * 1e6),
            "tiers": tiers,
            "stages": {name: [calls, round(seconds * 1e6)] for name, (calls, seconds) in stages.items()},
            "default_rows": default_rows,
            "curve": curve,
            **self.facts,
        }

    def _curve_if_due(self, now: float) -> dict[str, Any] | None:
        curve = self.curve and self.curve.summary
        if not curve or curve["lookups"] == self._curve_sent:
            return None
        if (
            1 < curve["lookups"] / (self._curve_sent or 0.1) < 1.1
            and now - self._curve_sent_at < CURVE_EVERY_S
        ):
            return None
        self._curve_sent, self._curve_sent_at = curve["lookups"], now
        return curve


class _Stage:
    __slots__ = ("meter", "name", "started")

    def __init__(self, meter: Meter, name: str) -> None:
        self.meter, self.name = meter, name

    def __enter__(self) -> None:
        self.started = perf_counter()

    def __exit__(self, *_: object) -> None:
        self.meter.time(self.name, perf_counter() - self.started)


def _number(value: Any) -> float:
    if getattr(value, "is_cuda", False):
        raise ValueError  # reading it would wait for the GPU
    return float(value)


def table(
    name: str,
    *,
    tables: Iterable[str] | None = None,
    row_bytes: int | None = None,
    capacity_rows: int | None = None,
    tbe_id: int | None = None,
    curve: Any = None,
) -> Meter:
    """Return this process's meter of that name. `tables` lists the tables of a cache that combines several.

    `row_bytes` and the first tier's `capacity_rows` put sizes on `curve`, which is a `reuse.ReuseSampler`.
    """
    meter = Meter(OTHER_TABLES)
    with suppress(Exception), _lock:
        name = _short(name)
        if name not in _meters and len(_meters) >= MAX_TABLES:
            return _meters.setdefault(OTHER_TABLES, meter)
        meter = _meters.setdefault(name, Meter(name))
        if curve is not None:
            meter.curve = curve
            _start_reporting()
        if tables is not None:
            names = [tables] if isinstance(tables, str) else list(tables)
            meter.facts["tables"] = [_short(each) for each in names[:MAX_TABLES]]
        for fact, value in (("row_bytes", row_bytes), ("capacity_rows", capacity_rows), ("tbe_id", tbe_id)):
            if value is not None and 0 <= _number(value) < MAX_COUNT:
                meter.facts[fact] = int(value)
    return meter


def _short(name: object) -> str:
    """Long names that differ only at the end stay different."""
    text = str(name).encode(errors="replace")
    return (
        text.decode() if len(text) <= MAX_NAME else f"{text[:240].decode(errors='ignore')}…{crc32(text):08x}"
    )


def meters() -> list[Meter]:
    """List this process's meters."""
    with _lock:
        return list(_meters.values())


def _begin(sums: dict[str, list[Any]], name: str) -> list[Any]:
    _start_reporting()
    return sums.setdefault(name, [0, 0])


def _start_reporting() -> None:
    global _reporting
    if not _reporting:
        _reporting = True
        report_regularly(next_message)


def next_message() -> wire.Message | None:
    """Build the next report for the daemon. Tables that do not fit keep their counts, and go first next time."""
    reports, size = [], 0
    for meter in meters():
        if size > wire.MAX_MESSAGE_BYTES // 2:
            break
        with _lock:
            _meters[meter.name] = _meters.pop(meter.name)
        if report := meter.take():
            reports.append(report)
            size += len(wire.to_json(report))
    return {"type": "cache", "tables": reports} if reports else None


def _after_fork() -> None:
    """Start a forked child's counts afresh, since the parent reports its own."""
    global _lock, _reporting
    _lock, _reporting = thread.RLock(), False
    for meter in _meters.values():
        meter.curve = None
        meter._restart()


os.register_at_fork(after_in_child=_after_fork)
