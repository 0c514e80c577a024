"""Tells the server this host's targets, and holds a long poll for its trace orders."""

import logging
import random
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

from ...collectors.gpu.monitor import GpuMonitor
from ...collectors.load import tracefs
from ...collectors.owners.attribution import Attribution
from ...core.errors import Unavailable, WarpwatchError
from ...core.process.backoff import Backoff
from ...core.process.client import Client
from ...core.records import GpuSample, Holder
from ...core.settings import Settings
from ...core.wire.tracing import HEARTBEAT_S, POLL_S, SILENCE_S, Claim, Order, Target, Targets
from ..local_socket import Handler
from .capturer import Capturer
from .failure import failed_outcome
from .probes import Probes
from .publish import publish_probe
from .targets import TargetFinder

SCAN_EVERY_S = 2.0
RESEND_EVERY_S = 900.0
FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 8.0  # so that an order is still taken in time
LAST_REPORT_S = 1.0

log = logging.getLogger(__name__)


class Tracing:
    """The daemon's side of tracing: reports targets, takes orders and uploads captures.

    Give `handlers` to the local socket, and call `observe` each tick. The rest runs on threads of its own.
    """

    def __init__(
        self, settings: Settings, attribution: Attribution, monitor: GpuMonitor, client: Client
    ) -> None:
        self._settings, self._client = settings, client
        self._changed = threading.Event()
        self._probes = Probes(self._changed, settings.socket_path.parent)
        self._finder = TargetFinder(settings, attribution)
        self._capturer = Capturer(settings, attribution, monitor, self._probes, self._finder)
        self._closing = self._capturer.stop
        self._working: set[tuple[str, int]] = set()
        self._reported: list[Target] | None = None
        self._threads: list[threading.Thread] = []
        self.handlers: dict[str, Handler] = {
            "hello": self._probes.on_hello,
            "capture": self._probes.on_capture,
        }

    def observe(self, samples: Sequence[GpuSample], holders: Mapping[str, list[Holder]]) -> None:
        """Take in one tick. The first one starts the threads."""
        if self._finder.observe(samples, holders):
            self._changed.set()
        if not self._threads:  # by now this daemon holds the socket, and with it the folder
            self._prepare_host()
            self._threads = [_start(self._report_targets), _start(self._take_orders)]

    def close(self) -> None:
        self._closing.set()
        self._changed.set()
        for thread in self._threads[:1]:
            thread.join(LAST_REPORT_S)

    def _prepare_host(self) -> None:
        tracefs.remove_leftovers(self._settings.host_root)
        try:
            publish_probe(self._settings.socket_path)
        except OSError as error:
            log.warning("the probe was not copied beside the socket (%s); `warpwatch run` still works", error)

    def _report_targets(self) -> None:
        seen, resend_at, backoff = None, 0.0, Backoff(FIRST_RETRY_S, LONGEST_RETRY_S)
        while not self._closing.is_set():
            changed, probed = self._changed.is_set(), self._probes.pids()
            self._changed.clear()
            if time.monotonic() > resend_at:
                self._reported, resend_at = None, time.monotonic() + RESEND_EVERY_S * random.uniform(0.5, 1)
            if changed or probed != seen or self._reported is None or not self._finder.has_gpus:
                seen = probed
                self._attempt(backoff, lambda probed=probed: self._report(self._finder.find(probed)))
            if self._reported is not None:
                self._changed.wait(SCAN_EVERY_S)
        with suppress(WarpwatchError):
            self._client.post(
                "/daemon/targets", bool, Targets(self._settings.host, [], leaving=True), LAST_REPORT_S
            )

    def _report(self, targets: list[Target]) -> None:
        if targets != self._reported:
            self._reported = None
            self._client.post("/daemon/targets", bool, Targets(self._settings.host, targets), SILENCE_S)
            self._reported = targets

    def _take_orders(self) -> None:
        backoff = Backoff(FIRST_RETRY_S, LONGEST_RETRY_S)
        while not self._closing.is_set():
            if not self._attempt(backoff, self._poll):
                self._reported = None  # the server may come back with another database

    def _attempt(self, backoff: Backoff, action: Callable[[], None]) -> bool:
        """Run `action`, and wait before returning False if it fails."""
        try:
            action()
        except Exception as error:
            # The sender already logs why the server cannot be reached.
            level = logging.DEBUG if isinstance(error, WarpwatchError) else logging.ERROR
            log.log(level, "tracing failed", exc_info=True)
            backoff.sleep(self._closing)
            return False
        backoff.reset()
        return True

    def _poll(self) -> None:
        host, wait_s = self._settings.host, HEARTBEAT_S if self._working else POLL_S * random.uniform(0.9, 1)
        waiting = self._client.get(
            "/daemon/orders", bool, {"host": host, "wait_s": wait_s}, wait_s + SILENCE_S
        )
        if (waiting or self._working) and not self._closing.is_set():
            orders = self._client.post(
                "/daemon/claims", list[Order], Claim(host, list(self._working)), SILENCE_S
            )
            now = time.time()
            for order in orders:
                self._working.add((order.trace, order.number))
                pids = [other.pid for other in orders if other.trace == order.trace and other.pid]
                _start(self._carry_out, order, pids, now + order.delay_s)

    def _carry_out(self, order: Order, job_pids: list[int], start_at: float) -> None:
        path = f"/daemon/captures/{order.trace}/{order.number}"
        try:
            try:
                with tempfile.TemporaryFile(dir=self._settings.home) as file:
                    outcome = self._capturer.capture(order, job_pids, start_at, file)
                    self._send_with_retries(
                        lambda: self._client.post(f"{path}/outcome", bool, outcome, SILENCE_S)
                    )
                    self._send_with_retries(lambda: self._upload(f"{path}/file", file))
            except Exception as error:
                outcome = failed_outcome(error)
                self._send_with_retries(
                    lambda: self._client.post(f"{path}/outcome", bool, outcome, SILENCE_S)
                )
        except WarpwatchError as error:
            log.warning("trace %s could not be delivered: %s", order.trace, error)
        finally:
            self._working.discard((order.trace, order.number))

    def _upload(self, path: str, file: IO[bytes]) -> None:
        file.seek(0)
        chunks = iter(lambda: file.read(1 << 18), b"")
        self._client.request("PUT", path, content=chunks, content_type="application/gzip")

    def _send_with_retries(self, send: Callable[[], object]) -> None:
        """Outlast a server's restart."""
        deadline = time.monotonic() + SILENCE_S
        while True:
            try:
                send()
                return
            except Unavailable:
                if time.monotonic() > deadline or self._closing.wait(0.5):
                    raise


def _start(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name=f"tracing{work.__name__}", daemon=True)
    thread.start()
    return thread
