"""The daemon's loop: sample each interval, and spool the sums at each flush."""

import logging
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

from ..core.display import counted
from ..core.process.client import Client
from ..core.process.home import give_back
from ..core.process.lifecycle import allow_silence, notify
from ..core.settings import Settings
from ..core.wire.batch import FORMAT, Batch
from .aggregate import MINUTE_US
from .batcher import Batcher
from .cache_counters import CacheCounters
from .gpu_sums import RunningSums
from .local_socket import LocalSocket
from .pausing import pause
from .sampler import Sampler, Tick, ticks
from .sender import Sender, host_client
from .spool import Spool
from .tracing.service import Tracing

EARLY_FLUSHES_S = (0, 5)  # so that a new install has something to show
LAST_SEND_S = 3.0

log = logging.getLogger(__name__)


class Daemon:
    """Samples this host and reports to a server.

    `spread` is the part of a flush interval over which a fleet's hosts stagger their sends.
    """

    def __init__(self, settings: Settings, client: Client, *, spread: float = 0.8) -> None:
        self._settings = settings
        self._send_delay_s = settings.flush * spread * zlib.crc32(settings.host.encode()) / 2**32
        self._batcher = Batcher(settings)
        self._gpu_sums = RunningSums()
        self._previous_us = 0
        with ExitStack() as stack:
            stack.callback(give_back, settings.home)
            self._spool = stack.enter_context(
                closing(Spool(settings.make_home() / "spool", settings.spool_mib << 20))
            )
            self._sampler = stack.enter_context(closing(Sampler(settings)))
            self._guard = self._sampler.guard
            client, enrol = host_client(settings, client)
            self._sender = Sender(self._spool, client, settings.host, enrol)
            stack.callback(self._sender.close, LAST_SEND_S)
            # A job that floods the disk can make one write take many seconds.
            self._writer = stack.enter_context(ThreadPoolExecutor(1, "spool"))
            monitor, attribution = self._sampler.monitor, self._sampler.attribution
            self._caches = CacheCounters(attribution.identify)
            self._tracing = stack.enter_context(closing(Tracing(settings, attribution, monitor, client)))
            handlers = {
                "pause": partial(pause, self._sampler),
                **self._caches.handlers,
                **self._gpu_sums.handlers,
                **self._tracing.handlers,
            }
            stack.enter_context(closing(LocalSocket(settings.socket_path, handlers)))
            if settings.metrics_port:
                from .exporter import Exporter  # late, since most daemons need no HTTP server

                stack.enter_context(closing(Exporter(settings, lambda: self._sampler.latest)))
            self.stream = self._spool.stream
            self._parts = stack.pop_all()

    def run(self, stop: threading.Event) -> None:
        """Sample until `stop` is set, then flush the part minute and close everything."""
        with self._parts:
            try:
                self._loop(stop)
            finally:
                notify("STOPPING=1")
                self._flush(stopped=True)

    def _loop(self, stop: threading.Event) -> None:
        early = [time.monotonic() + seconds for seconds in EARLY_FLUSHES_S]
        flush_us = max(1, round(self._settings.flush * 1e6))
        for number, tick in enumerate(ticks(self._sampler, self._settings.interval, stop)):
            self._take(tick)
            notify("WATCHDOG=1")
            if not number:
                self._announce(tick)
            if early and time.monotonic() >= early[0]:
                early.pop(0)
                self._flush()
            # Flushing on the clock's own boundaries leaves one row for each GPU and minute.
            elif self._crossed(tick, flush_us):
                self._flush(self._send_delay_s)
            elif flush_us > MINUTE_US and self._crossed(tick, MINUTE_US):
                self._flush(None)  # samples would otherwise pile up in memory
            self._previous_us = tick.end_us

    def _crossed(self, tick: Tick, every_us: int) -> bool:
        return tick.end_us // every_us != self._previous_us // every_us

    def _take(self, tick: Tick) -> None:
        with self._guard.around("summing"):
            self._batcher.take(tick)
        with self._guard.around("tracing"):
            self._tracing.observe(tick.samples, tick.holders)
        with self._guard.around("keeping running sums"):
            self._gpu_sums.observe(tick.samples, (tick.end_us - tick.start_us) / 1e6)

    def _announce(self, tick: Tick) -> None:
        if tick.samples:
            count = len({sample.gpu.index for sample in tick.samples})
            log.info("sampling %s as host %s", counted(count, "GPU"), self._settings.host)
        else:
            log.warning(self._sampler.why_no_gpus())
        notify("READY=1")
        allow_silence(3 * self._settings.interval)

    def _flush(self, send_in_s: float | None = 0.0, *, stopped: bool = False) -> None:
        health = [self._spool.health()]
        with self._guard.around("counting caches"):
            if rows := self._caches.take():
                batch = Batch(version=FORMAT, host=self._settings.host, caches=rows)
                self._writer.submit(self._put, batch, expendable=True)
            health[:0] = self._caches.health()
        with self._guard.around("summing"):
            for batch in self._batcher.drain([*self._sampler.health(), *health], stopped=stopped):
                self._writer.submit(self._put, batch, expendable=False)
        if send_in_s is not None:
            self._writer.submit(self._sender.send_soon, send_in_s)

    def _put(self, batch: Batch, *, expendable: bool) -> None:
        with self._guard.around("spooling"):
            self._spool.put(batch, expendable=expendable)
