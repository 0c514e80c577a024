"""Collect cache counters from FBGEMM's table-batched embedding modules (TBEs). Uses the job's own FBGEMM.

In TorchRec: `EmbeddingBagCollectionSharder(fused_params=fused_params())`.
"""

from __future__ import annotations

import ast
import functools
import itertools
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import cache
from .cache_scalars import Scalars

try:
    from fbgemm_gpu.tbe.monitoring import TBEStatsReporter, TBEStatsReporterConfig
except ImportError:  # before FBGEMM 1.7
    from fbgemm_gpu.runtime_monitor import TBEStatsReporter, TBEStatsReporterConfig

_TBE_ID = re.compile(r"tbe_id\.?(\d+)\.")
_L1_BYTES = ("tbe.prefetch.cache_stats_by_data_size.", "ssd_tbe.prefetch.cache_stats_by_data_size.")
_STAGES = {
    "total_prefetch_duration": "prefetch",
    "tbe.prefetch_duration_us": "prefetch",
    "bwd_wait_for_prefetch": "miss",
    "dram_kv.perf.get.dram_read_duration_us": "dram_read",
    "dram_kv.perf.set.dram_fwd_l1_eviction_write_duration_us": "dram_write",
    "l2_cache.perf.get.total_duration_us": "l2_read",
    "l2_cache.perf.total.cache_update_duration_us": "l2_write",
    "ssd.io_duration.read_us": "ssd_read",
    "ssd.io_duration.write.fwd_l1_eviction_us": "ssd_write",
}
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_meters: dict[tuple[str, int | None], cache.Meter] = {}
_unnamed = itertools.count()
_scalars = functools.cache(Scalars)


def fused_params(interval: int = 100, tensorboard: str | None = None) -> dict[str, Any]:
    """Return the arguments that turn reporting on, for a TBE or for a TorchRec sharder's `fused_params`."""
    return {"stats_reporter_config": ReporterConfig(interval, tensorboard), "gather_uvm_cache_stats": True}


def has_no_cache(spec: tuple[Any, ...]) -> bool:
    """Say whether an entry of a TBE's `embedding_specs` puts its table in one place, with no cache in front."""
    return any(getattr(field, "name", None) in ("DEVICE", "MANAGED", "HOST") for field in spec)


@dataclass(frozen=True)
class ReporterConfig(TBEStatsReporterConfig):
    """Reports every `interval` steps. FBGEMM waits for the GPU each time, so keep it well above 1."""

    interval: int = 100
    tensorboard: str | None = None  # a folder for scalars

    def create_reporter(self) -> Reporter | None:
        if self.interval <= 0:
            return None
        tables: list[str] = []
        uncached: list[str] = []
        with suppress(Exception):  # an SSD TBE names its tables in no event, but it is the caller
            tbe = sys._getframe(1).f_locals["self"]
            tables = sorted(set(tbe.table_names or ()))
            uncached = [
                name for name, spec in zip(tbe.table_names or (), tbe.embedding_specs) if has_no_cache(spec)
            ]
            if not tables and all(map(has_no_cache, tbe.embedding_specs)):
                uncached = [f"tbe{next(_unnamed)}"]
        return Reporter(self.interval, self.tensorboard, tables, uncached)


class Reporter(TBEStatsReporter):
    """Turns one TBE's events into counts. It holds plain data only, since models get copied and pickled."""

    def __init__(
        self, interval: int, tensorboard: str | None, tables: list[str], uncached: Sequence[str] = ()
    ) -> None:
        self.report_interval = interval  # SSD TBEs read this
        self._tensorboard, self._tables, self._uncached = tensorboard, tables, uncached
        self._name = ""
        self._tbe_id: int | None = None
        self._l1_step = 0
        self._values: dict[str, float] = {}

    def should_report(self, iteration_step: int) -> bool:
        return iteration_step % self.report_interval == 0

    def register_stats(self, stats_name: str, amplifier: int = 1, **_: Any) -> None:
        with suppress(Exception):
            self._plain(stats_name)

    def report_duration(
        self,
        iteration_step: int,
        event_name: str,
        duration_ms: float,
        embedding_id: str = "",
        tbe_id: str = "",
        time_unit: str = "ms",
        *_: Any,
        **__: Any,
    ) -> None:
        """Add a stage's time. Each is one step's or a mean a step, so it stands for every step of the interval."""
        try:
            if stage := _STAGES.get(event_name):
                steps = self.report_interval
                self._meter(embedding_id).time(stage, duration_ms * _SECONDS[time_unit] * steps, steps)
        except Exception:
            return

    def report_data_amount(
        self,
        iteration_step: int,
        event_name: str,
        data_bytes: float,
        embedding_id: str = "",
        tbe_id: str = "",
        *_: Any,
        **__: Any,
    ) -> None:
        try:
            event = self._plain(event_name)
            if event == "tbe.fwd_input_count":  # no event about hits will ever name these
                for name in self._uncached:
                    cache.table(name, capacity_rows=0).watched(0)
            if counts := self._counts(iteration_step, event, data_bytes):
                if self._tensorboard:
                    _scalars(self._tensorboard).begin(iteration_step)
                self._meter(embedding_id).count(*counts)
        except Exception:
            return

    def _plain(self, event: str) -> str:
        event, number = _parse_event(event)
        if number is not None:
            self._tbe_id = number
        return event

    def _counts(self, step: int, event: str, value: float) -> tuple[str, int, int] | None:
        """Give a tier's hits and misses over the interval, once the later of its events has come."""
        values, steps = self._values, self.report_interval
        if event == "l1.num_unique_misses":
            # Bytes a step. With one call a step, `num_calls` is the bytes of a row.
            row_bytes = values.pop("l1.num_calls") / max(
                1, values.pop("ssd_tbe.prefetch.cache_stats.num_calls", 1)
            )
            steps, self._l1_step = step - self._l1_step if step > self._l1_step else steps, step
            lookups, misses = (
                round(each * steps / row_bytes) for each in (values.pop("l1.num_unique_indices"), value)
            )
            return ("l1", lookups - misses, misses) if row_bytes > 0 else None
        if event == "dram_kv.perf.get.dram_read_miss_count":  # totals, unlike the rest
            return "dram", round(values.pop("dram_kv.perf.get.dram_read_hit_count")), round(value)
        if event == "l2_cache.perf.get.num_lookups":
            misses = round(values.pop("l2_cache.perf.get.num_cache_misses") * steps)
            return "l2", round(value * steps) - misses, misses
        if event == "dram_ssd_kv.perf.ssd_num_hits":
            hits = round(value * steps)
            return "ssd", hits, round(values.pop("dram_ssd_kv.perf.ssd_num_lookups") * steps) - hits
        values[event] = value
        return None

    def _meter(self, embedding_id: str) -> cache.Meter:
        meter = _meters.get((self._name, self._tbe_id))
        if meter is None:
            self._tables = self._tables or _tables_in(embedding_id)
            number = f"tbe{next(_unnamed)}" if self._tbe_id is None else f"tbe_id{self._tbe_id}"
            self._name = self._name or "+".join(self._tables) or number
            meter = _meters[self._name, self._tbe_id] = cache.table(
                self._name, tables=self._tables, tbe_id=self._tbe_id
            )
        return meter


@functools.lru_cache(maxsize=4096)
def _parse_event(event: str) -> tuple[str, int | None]:
    """Give the name without its TBE's number, and that number. Both kinds of TBE's L1 events get one name."""
    if event.startswith(_L1_BYTES):
        return f"l1.{event.rpartition('.')[2]}", None
    found = _TBE_ID.search(event)
    return _TBE_ID.sub("", event), found and int(found[1])


def _tables_in(embedding_id: str) -> list[str]:
    """List an id's tables. FBGEMM writes a table's name, `<2 tables>: ['item', 'user']` or `<Unknown>`."""
    if several := re.fullmatch(r"<\d+ tables>: (\[.*\])", embedding_id, re.DOTALL):
        return ast.literal_eval(several[1])
    return [] if embedding_id in ("", "<Unknown>") else [embedding_id]
