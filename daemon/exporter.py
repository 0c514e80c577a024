"""The daemon's own `/metrics`: each GPU's latest sample. It keeps nothing, so nothing can grow or go stale."""

import socket
import socketserver
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler
from typing import Any

from ..core.errors import Unavailable
from ..core.settings import Settings
from ..core.wire.exposition import CONTENT_TYPE, Gauge, expose
from .sampler import Tick

MISSED_TICKS = 3
LEAST_PATIENCE_S = 3.0
MOST_HOLDERS = 256
REQUEST_TIMEOUT_S = 2.0

# A reading's field, the gauge's name and help, and the factor to its unit.
_READINGS = (
    ("gpu_util", "utilization_ratio", "Share of time with any kernel running", 1),
    ("sm_active", "sm_efficiency_ratio", "SM active cycles over elapsed cycles", 1),
    ("sm_occupancy", "warp_fill_ratio", "Active warps over the most that the SMs hold", 1),
    ("tensor_active", "tensor_active_ratio", "Share of the tensor cores' peak", 1),
    ("dram_active", "dram_active_ratio", "Share of the memory's peak bandwidth", 1),
    ("power_w", "power_watts", "Power that the whole card draws", 1),
    ("memory_used_mib", "memory_used_bytes", "Memory in use", 2**20),
    ("temperature_c", "temperature_celsius", "The card's temperature", 1),
    ("sm_clock_mhz", "sm_clock_hertz", "The SMs' clock", 1e6),
    ("throttled", "throttled", "1 while power or heat holds the clocks down", 1),
)


class Exporter:
    """Serves `/metrics` from its own thread until `close`."""

    def __init__(self, settings: Settings, latest: Callable[[], Tick]) -> None:
        patience_s = max(MISSED_TICKS * settings.interval, LEAST_PATIENCE_S)
        handler = partial(_Handler, lambda: expose(_gauges(latest(), patience_s)))
        address = settings.metrics_bind, settings.metrics_port
        try:
            self._server = _Server(address, handler)
        except OSError as error:
            raise Unavailable(
                f"cannot serve metrics on {address[0]} port {address[1]} ({error.strerror})",
                "choose another with --metrics-port or WARPWATCH_METRICS_BIND",
            ) from error
        # With no timeout, an idle exporter never wakes.
        threading.Thread(target=self._server.serve_forever, args=(None,), name="metrics", daemon=True).start()

    def close(self) -> None:
        self._server.socket.shutdown(socket.SHUT_RDWR)  # wakes the thread
        self._server.shutdown()
        self._server.server_close()


class _Server(socketserver.TCPServer):
    """One request at a time, so that no number of clients can make the daemon grow."""

    allow_reuse_address = True

    def __init__(self, address: tuple[str, int], handler: Any) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, handler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        # A timeout on each read would let a client that trickles bytes stay for ever.
        deadline = threading.Timer(REQUEST_TIMEOUT_S, self.shutdown_request, [request])
        deadline.start()
        try:
            with suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            deadline.cancel()

    def shutdown_request(self, request: Any) -> None:
        with suppress(OSError):
            request.shutdown(socket.SHUT_RDWR)
        request.close()


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, page: Callable[[], bytes], *arguments: Any) -> None:
        self._page = page
        super().__init__(*arguments)

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            return self.send_error(404, "the metrics are at /metrics")
        body = self._page()
        self.send_response(200)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        return None

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not logged."""


def _gauges(tick: Tick, patience_s: float) -> Iterator[Gauge]:
    sampled_at = tick.end_us / 1e6
    yield Gauge("sample_timestamp_seconds", "When the GPUs were last sampled", (), [[sampled_at or None]])
    if time.time() - sampled_at > patience_s:
        return
    about = [(s.gpu.uuid, s.gpu.index, s.gpu.model, s.source, s.cause, s.gpu.share) for s in tick.samples]
    labels = ("gpu", "index", "model", "source", "cause")
    yield Gauge("gpu_share_ratio", "Its part of a card: 1, or less for a MIG instance", labels, about)
    for field, name, help, factor in _READINGS:
        values = ((sample.gpu.uuid, getattr(sample.reading, field)) for sample in tick.samples)
        yield Gauge(
            f"gpu_{name}", help, ["gpu"], [(uuid, value and value * factor) for uuid, value in values]
        )
    held: dict[tuple[str, ...], float] = defaultdict(float)
    for charge, part, _, _ in tick.shares:
        if charge.owner.workflow:
            held[charge.gpu, charge.owner.workflow, charge.owner.team] += part
    rows = [(*key, held[key]) for key in sorted(held, key=held.__getitem__)[-MOST_HOLDERS:]]
    yield Gauge(
        "gpu_held_ratio", "The part of a card that a workflow holds", ("gpu", "workflow", "team"), rows
    )
