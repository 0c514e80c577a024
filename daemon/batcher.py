"""Gathers ticks into the batches of one flush."""

from msgspec.structs import replace

from ..core.records import GpuSample, Health
from ..core.settings import Settings
from ..core.text import clean_name, printable
from ..core.version import VERSION
from ..core.wire.batch import FORMAT, MAX_ROWS, Batch, GpuStatus, HostStatus, Span, Xid
from ..core.wire.claims import CLAIMED_FLUSHES
from .aggregate import Aggregator, OwnerLimit
from .sampler import Tick

CLOCK_STEP_MS = 5_000
MOST_XIDS = 256
MOST_DETAIL = 500


class Batcher:
    """Collects sums, spans and Xids until the next flush."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sums, self._limit = Aggregator(), OwnerLimit()
        self._xids: list[Xid] = []
        self._spans: list[Span] = []
        self._samples: list[GpuSample] = []

    def take(self, tick: Tick) -> None:
        """Add one tick."""
        self._samples = tick.samples
        for charge, _, gpu_us, values in tick.shares:
            self._sums.add(self._limit.apply(charge), tick.start_us, tick.end_us, gpu_us, values)
        for sample in tick.samples:
            for code in sample.xids[: MOST_XIDS - len(self._xids)]:
                self._xids.append(Xid(tick.end_us // 1_000_000, clean_name(sample.gpu.uuid), code % 2**31))
        if tick.samples:
            if not self._spans or abs(tick.start_us // 1000 - self._spans[-1].end_ms) > CLOCK_STEP_MS:
                self._spans.append(Span("", tick.start_us // 1000, 0))
            self._spans[-1].end_ms = tick.end_us // 1000

    def drain(self, health: list[Health], *, stopped: bool) -> list[Batch]:
        """Return all that was added as batches, the last with the host's status, and start afresh."""
        charges, rows = self._sums.drain()
        batches = [
            Batch(
                version=FORMAT, host=self._settings.host, charges=charges, rows=rows[start : start + MAX_ROWS]
            )
            for start in range(0, max(1, len(rows)), MAX_ROWS)
        ]
        spans, self._spans = self._spans, self._spans[-1:]
        if spans and not stopped:
            # Claim the time until the next batch arrives too, so that `replay` cannot load it meanwhile.
            spans = [
                *spans[:-1],
                replace(
                    spans[-1], end_ms=spans[-1].end_ms + round(self._settings.flush * CLAIMED_FLUSHES * 1000)
                ),
            ]
        batches[-1] = replace(batches[-1], spans=spans, xids=self._xids, status=self._status(health, stopped))
        self._xids, self._limit = [], OwnerLimit()
        return batches

    def _status(self, health: list[Health], stopped: bool) -> HostStatus:
        return HostStatus(
            version=VERSION,
            cluster=clean_name(self._settings.cluster),
            flush_s=self._settings.flush,
            stopped=stopped,
            gpus=[
                GpuStatus(
                    clean_name(s.gpu.uuid),
                    s.gpu.index,
                    clean_name(s.gpu.model),
                    s.source,
                    s.cause,
                    s.throttle_reasons,
                    clean_name(s.gpu.parent),
                    s.gpu.instance,
                )
                for s in self._samples
            ],
            health=[replace(entry, detail=printable(entry.detail[:MOST_DETAIL])) for entry in health],
        )
