"""SM counters from CUPTI's PM sampling, which runs in one child process that can be replaced."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ....core.process.backoff import Backoff
from ....core.settings import Settings
from ..counters import STARTING, Mean, Refusal, Values
from . import pm_process
from .access import ProgramFinder
from .dcgm_watch import DcgmWatch
from .pm_messages import Answer, Point, SamplerSetup
from .pm_process import Child

ANSWER_S = 0.5
RETRY_S = 15.0
_STOP_S = 3.0
_FAST_START_S = 10.0
_MOST_POINTS = 100_000
_SILENT = Refusal("gpu_error", "it runs but records nothing", "run `warpwatch selftest`")
NOT_INSTALLED = Refusal("unsupported", "not installed", "add warpwatch's `cupti` extra")


class Cupti:
    """Runs the child while some GPU needs it, and gives way to profilers and DCGM. Any thread may call it."""

    def __init__(self, settings: Settings, passive: bool = False) -> None:
        self._lock = threading.Lock()
        self._installed, self._passive = pm_process.installed(), passive
        self._interval_s = settings.interval
        self._empty_ticks: Counter[str] = Counter()
        self._profilers = ProgramFinder(settings.host_root / "proc")
        self._dcgm = None if settings.source == "cupti" else DcgmWatch(settings, passive=passive)
        self._child: Child | None = None
        self._stopped: list[Child] = []
        self._standing: dict[str, SamplerSetup] = {}
        self._allowed: dict[str, SamplerSetup] = {}
        self._fast: list[tuple[float, dict[str, list[Point]]]] = []
        self._withheld: Counter[str] = Counter()
        self._means: defaultdict[str, Mean] = defaultdict(Mean)
        self._refused: dict[str, tuple[Refusal, Backoff]] = {}
        self._given_way: Refusal | None = None

    @property
    def pids(self) -> list[int]:
        """The children that may still be listed as processes on a GPU."""
        return [child.process.pid for child in (self._child, *self._stopped) if child]

    def read(self, wanted: list[str], allowed: dict[str, SamplerSetup]) -> dict[str, Values | Refusal]:
        """Return the means since the last call for each wanted GPU. Only `allowed` ones may be sampled at all."""
        if self._passive or not self._installed:
            why = self._dcgm.refusal() if wanted and self._dcgm else None
            return dict.fromkeys(wanted, why or (STARTING if self._installed else NOT_INSTALLED))
        with self._lock:
            self._allowed, self._standing = allowed, {uuid: allowed[uuid] for uuid in wanted}
            self._exchange(ANSWER_S)
            means, self._means = self._means, defaultdict(Mean)
            self._empty_ticks = Counter(
                {u: self._empty_ticks[u] + 1 for u in wanted if not means[u].values()}
            )
            return {uuid: means[uuid].values() or self._why_not(uuid) for uuid in wanted}

    def release(self, uuids: list[str] | None = None) -> None:
        """Let go of these GPUs, or of the library, until the next `read` allows them."""
        with self._lock:
            self._allowed = {u: t for u, t in self._allowed.items() if uuids is not None and u not in uuids}
            self._exchange(ANSWER_S, stop_s=_STOP_S)

    @contextmanager
    def fast(self, uuids: list[str], interval_s: float) -> Iterator[dict[str, list[Point]]]:
        """Sample these GPUs every `interval_s` while the block runs, and fill the dict with their series on exit."""
        result: dict[str, list[Point]] = {}
        series: dict[str, list[Point]] = {uuid: [] for uuid in uuids if self._installed}
        with self._lock:
            self._fast.append((interval_s, series))
        try:
            self._settle(series)
            yield result
            self._settle(series)
        finally:
            with self._lock:
                self._fast = [entry for entry in self._fast if entry[1] is not series]
                result |= {uuid: points for uuid, points in series.items() if points}
                self._exchange(0)

    @contextmanager
    def withheld(self, uuids: list[str]) -> Iterator[None]:
        """Sample none of these GPUs while the block runs."""
        with self._lock:
            self._withheld += Counter(uuids)
            self._exchange(ANSWER_S, stop_s=_STOP_S)
        try:
            yield
        finally:
            with self._lock:
                self._withheld -= Counter(uuids)

    def _settle(self, series: dict[str, list[Point]]) -> None:
        """Wait until a request made from now on has been answered. The lock is free between tries."""
        started = time.monotonic()
        while series and time.monotonic() - started < _FAST_START_S:
            with self._lock:
                self._exchange(0.1)
                if not self._child or (not self._child.awaited and self._child.asked_at >= started):
                    return
            time.sleep(0.01)

    def _setups(self) -> dict[str, SamplerSetup]:
        setups = {uuid: setup for uuid, setup in self._standing.items() if uuid in self._allowed}
        for interval_s, series in sorted(self._fast, key=lambda entry: -entry[0]):
            for uuid in series.keys() & self._allowed.keys():
                setups[uuid] = replace(self._allowed[uuid], interval_s=interval_s, series=True)
        setups = {uuid: setup for uuid, setup in setups.items() if uuid not in self._withheld}
        self._given_way = self._rival() if setups else None
        if self._given_way:
            return {}
        return {u: t for u, t in setups.items() if u not in self._refused or self._refused[u][1].due}

    def _rival(self) -> Refusal | None:
        if self._dcgm and (why := self._dcgm.refusal()):
            return why
        for pid, name in self._profilers.running().items():
            return Refusal("counters_busy", f"left to {name} (pid {pid}) until it ends")
        return None

    def _exchange(self, seconds: float, stop_s: float = 0.0) -> None:
        self._stopped = [child for child in self._stopped if child.process.poll() is None]
        self._listen(0)
        setups = self._setups()
        if not setups:
            return self._stop(stop_s)
        if not self._child and len(self._stopped) < 2:  # a child stuck in the driver survives even a kill
            try:
                self._child = Child()
            except OSError as error:
                return self._refuse(list(setups), Refusal("gpu_error", f"cannot start its process: {error}"))
        if self._child and not self._child.awaited:
            self._child.ask(setups)
            self._listen(seconds)
        return None

    def _listen(self, seconds: float) -> None:
        if not (child := self._child):
            return
        for answer in child.listen(seconds):
            self._take(answer, late=time.monotonic() - child.asked_at > self._interval_s + 2 * ANSWER_S)
        if child.awaited and (child.ended or time.monotonic() - child.heard_at > pm_process.HUNG_S):
            # It answers in order, so the first GPU still awaited is the one to keep out of the next child.
            what = "ended" if child.ended else "hung"
            self._refuse(
                child.awaited[:1], Refusal("gpu_error", f"its process {what}", "run `warpwatch selftest`")
            )
            self._stop(0)

    def _take(self, answer: Answer, late: bool) -> None:
        if answer.refusal:
            return self._refuse([answer.uuid], answer.refusal)
        for _, series in self._fast:
            if (points := series.get(answer.uuid)) is not None:
                points += answer.series[: _MOST_POINTS - len(points)]
        if answer.seconds:
            self._refused.pop(answer.uuid, None)
            if not late:
                self._means[answer.uuid].add(answer.values, answer.seconds)
        return None

    def _refuse(self, uuids: list[str], why: Refusal) -> None:
        permanent = why.cause in ("unsupported", "no_permission")
        for uuid in uuids:
            _, backoff = self._refused.get(uuid) or (
                why,
                Backoff(RETRY_S * (20 if permanent else 1), 60 * RETRY_S),
            )
            backoff.fail()
            self._refused[uuid] = (why, backoff)

    def _why_not(self, uuid: str) -> Refusal:
        if self._given_way:
            return self._given_way
        if uuid in self._withheld:
            return Refusal("counters_busy", "left to a trace until it ends")
        if uuid in self._refused:
            return self._refused[uuid][0]
        return _SILENT if self._empty_ticks[uuid] * self._interval_s > pm_process.HUNG_S else STARTING

    def _stop(self, seconds: float) -> None:
        if self._child:
            self._child.stop(seconds)
            self._stopped.append(self._child)
            self._child = None
