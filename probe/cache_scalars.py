"""Write this process's hit rates as TensorBoard scalars, under FBGEMM's names. Uses the job's tensorboard."""

from __future__ import annotations

import atexit
import itertools
import logging
import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from . import cache

log = logging.getLogger("warpwatch")

_RATES = {"l1": "ssd_tbe.prefetch.{}l1_hit_rate_pct", "dram": "dram_kv.{}hit_rate_pct"}


class Scalars:
    """Writes hit rates from a thread of its own, so a slow disk never holds up training. No call raises."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        rank = os.environ.get("RANK")
        self._folder = os.path.join(folder, f"rank{rank}") if rank else os.fspath(folder)
        self._thread = ThreadPoolExecutor(1, "warpwatch-scalars")
        self._writing: Future[None] | None = None
        self._writer: Any = None
        self._failed = False
        self._pid = os.getpid()
        self._step = 0
        self._ids: dict[str, int] = {}
        self._written: dict[tuple[str, str], list[int]] = {}
        self._waiting: list[tuple[int, dict[str, float]]] = []
        atexit.register(self.close)

    def begin(self, step: int) -> None:
        """Say that counts now belong to `step`. Those so far are written under the step given before."""
        if step == self._step or self._failed:
            return
        with suppress(Exception):
            self._waiting.append((self._step, self._scalars()))
            self._step = step
            del self._waiting[:-1000]
            if self._writing is None or self._writing.done():
                self._writing = self._thread.submit(self._write)

    def close(self) -> None:
        if os.getpid() == self._pid:
            with suppress(Exception):
                self._thread.shutdown()
                self._waiting.append((self._step, self._scalars()))
                self._write()
                self._writer.close()

    def _scalars(self) -> dict[str, float]:
        """Work out the scalars since the last write.

        The aggregates come from summed counts. FBGEMM's own repeat the value of whichever table was last.
        """
        scalars: dict[str, float] = {}
        sums = {tier: [0, 0] for tier in _RATES}
        for meter in cache.meters():
            for tier, totals in meter.totals().items():
                before = self._written.get((meter.name, tier), (0, 0))
                hits, misses = totals[0] - before[0], totals[1] - before[1]
                self._written[meter.name, tier] = totals
                if tier not in _RATES or not hits + misses:
                    continue
                prefix = f"tbe_id{self._id(meter)}."
                scalars[_RATES[tier].format(prefix)] = 100 * hits / (hits + misses)
                if tier == "dram":
                    scalars[f"dram_kv.perf.get.{prefix}dram_read_hit_count"] = hits
                    scalars[f"dram_kv.perf.get.{prefix}dram_read_miss_count"] = misses
                sums[tier] = [sums[tier][0] + hits, sums[tier][1] + misses]
        for tier, (hits, misses) in sums.items():
            if hits + misses:
                scalars[_RATES[tier].format("")] = 100 * hits / (hits + misses)
        return scalars

    def _id(self, meter: cache.Meter) -> int:
        """Give FBGEMM's number for the table, or else the lowest that is free."""
        if meter.name not in self._ids:
            taken = {*self._ids.values(), *(other.facts.get("tbe_id") for other in cache.meters())}
            free = next(number for number in itertools.count() if number not in taken)
            self._ids[meter.name] = meter.facts.get("tbe_id", free)
            meter.facts["tbe_id"] = self._ids[meter.name]  # so that the server uses the same
        return self._ids[meter.name]

    def _write(self) -> None:
        try:
            while self._waiting and not self._failed:
                step, scalars = self._waiting.pop(0)
                for name, value in scalars.items():
                    self._open().add_scalar(name, value, step)
        except Exception as error:
            self._failed = True
            log.warning("no cache scalars are written to %s: %r", self._folder, error)

    def _open(self) -> Any:
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(self._folder, flush_secs=10)
        return self._writer
