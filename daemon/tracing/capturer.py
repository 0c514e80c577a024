"""Carries out one order: checks whose process it is, and picks the way to capture it."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from msgspec.structs import replace

from ...collectors.gpu.monitor import GpuMonitor
from ...collectors.owners.attribution import Attribution, Identity
from ...collectors.procfs import Procfs
from ...core.settings import Settings
from ...core.wire.tracing import PROBE_HINT, Order, Outcome
from .block_io import capture_block_io
from .counters import CounterTracks
from .failure import CaptureFailed, job_ended
from .probes import Probes
from .stacks import LoaderWorkers, capture_stacks
from .starting import time_to_connect
from .targets import TargetFinder
from .timeline import capture_timeline

RECONNECT_S = 1.5  # for a probe to find a daemon that has just started
TURN_S = 60.0


class Capturer:
    """Makes captures, one at a time for each process."""

    def __init__(
        self,
        settings: Settings,
        attribution: Attribution,
        monitor: GpuMonitor,
        probes: Probes,
        finder: TargetFinder,
    ) -> None:
        self._settings, self._attribution, self._monitor = settings, attribution, monitor
        self._probes, self._finder = probes, finder
        self._proc = Procfs(settings.host_root)
        self._started = time.monotonic()
        self._turns = threading.Condition()
        self._busy: set[int | None] = set()
        self._without_counters: set[str] = set()
        self.stop = threading.Event()

    def capture(self, order: Order, job_pids: Sequence[int], start_at: float, file: IO[bytes]) -> Outcome:
        """Capture what the order asks for into `file`. `job_pids` are those of the same trace on this host."""
        with self._turn(order.pid):
            if order.pid is None:
                job = [self._identify(pid, order) for pid in job_pids]
                root, home = self._settings.host_root, self._settings.home
                return capture_block_io(root, job, order.options, start_at, self.stop, home, file)
            owner = self._finder.placed(self._identify(order.pid, order).owner)
            return replace(self._timeline(order, order.pid, start_at, file), owner=owner)

    @contextmanager
    def _turn(self, pid: int | None) -> Iterator[None]:
        with self._turns:
            if not self._turns.wait_for(lambda: pid not in self._busy, TURN_S):
                raise CaptureFailed(
                    "other traces of this process are still running", "trace again after them"
                )
            self._busy.add(pid)
        try:
            yield
        finally:
            with self._turns:
                self._busy.remove(pid)
                self._turns.notify_all()

    def _identify(self, pid: int, order: Order) -> Identity:
        identity = self._attribution.identify(pid)
        if identity is None or not self._is_running(pid):
            raise CaptureFailed(f"process {pid} is not running", "`warpwatch jobs` shows what can be traced")
        if order.user not in (None, self._finder.placed(identity.owner).user):
            raise CaptureFailed(
                f"process {pid} does not belong to {order.user!r}", "ask an admin to trace it"
            )
        return identity

    def _timeline(self, order: Order, pid: int, start_at: float, file: IO[bytes]) -> Outcome:
        if not self._await_probe(pid):
            if order.probe_only:
                raise CaptureFailed("the job's probe is not connected", PROBE_HINT)
            self.stop.wait(start_at - time.time())
            return capture_stacks(pid, order.options, self._settings.home, file)
        recent = {
            "recent_gpu_util": self._finder.recent_mean(pid, "gpu_util"),
            "recent_sm_efficiency": self._finder.recent_mean(pid, "sm_active"),
        }
        gpus = self._finder.unshared_gpus(pid)
        counters = CounterTracks(self._monitor, gpus, recent["recent_gpu_util"], self._without_counters)
        workers = LoaderWorkers(pid, self._settings.home)
        with self._probes.call(pid) as connection:
            outcome = capture_timeline(connection, order.options, start_at, counters, workers, file)
        return replace(outcome, **recent)

    def _await_probe(self, pid: int) -> bool:
        importing_s = time_to_connect(self._proc, pid, self._settings.socket_path.parent)
        deadline = max(self._started + RECONNECT_S, time.monotonic() + importing_s)
        while not self._probes.wait_for(pid, min(deadline - time.monotonic(), 0.2)):
            if not self._is_running(pid):
                raise job_ended()
            if time.monotonic() >= deadline:
                return False
        return True

    def _is_running(self, pid: int) -> bool:
        stat = self._proc.stat(pid)
        return stat is not None and not stat.exited
