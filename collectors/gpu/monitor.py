"""All GPUs of one host: hands out checked samples, and lets go of the libraries on request."""

import os
import threading
import time
from collections.abc import Collection
from contextlib import AbstractContextManager

from ...core.records import Gpu, GpuSample, Health, Source
from ...core.settings import Settings
from .card import RawSample, ReadOptions
from .counters import Condition, as_health
from .cupti.pm_messages import Point
from .cupti.source import Cupti
from .driver import Driver
from .sensor import Sensor, summarize
from .sources import SOURCES, BySource, CounterSource, ask_sources


class GpuMonitor:
    """Samples all the GPUs of this host.

    `sample` belongs to one thread; any may call the rest. A passive monitor never starts CUPTI.
    """

    def __init__(self, settings: Settings, *, passive: bool = False) -> None:
        proc = settings.host_root / "proc"
        self._choice = settings.source
        self._lock = threading.Lock()
        self._driver = Driver(proc, settings.interval)
        self._cupti = Cupti(settings, passive)
        self._sensors: dict[str, Sensor] = {}
        self._gpus: list[Gpu] = []
        self._sources: dict[Source, CounterSource] = {
            name: kind(settings, self._sensors, self._cupti)
            for name, kind in SOURCES.items()
            if kind.enabled(settings)
        }
        self._paused_until = 0.0
        self._gpus_paused_until: dict[str, float] = {}
        self._released = self._closed = False
        self._duration_ms: float | None = None

    def sample(self) -> list[GpuSample]:
        """Take a sample of each known GPU or MIG instance, covering the time since the last call."""
        with self._lock:
            started = time.monotonic()
            if self._closed or started < self._paused_until:
                self._released = self._closed or self._driver.release()
                raws = self._driver.unread()
            else:
                raws = self._driver.read(self._read_options())
            self._gpus = [raw.gpu for raw in raws]
            self._keep_sensors({gpu.uuid for gpu in self._gpus})
            answers = ask_sources(self._sources, raws, fall_back=self._choice == "auto")
            samples = [self._checked(raw, answers[raw.gpu.uuid]) for raw in raws]
            self._duration_ms = (time.monotonic() - started) * 1000
            return samples

    def pause(self, seconds: float, gpus: Collection[str] | None = None) -> None:
        """Let go of both libraries, or only of these GPUs' counters. It ends by itself; 0 ends it now."""
        with self._lock:
            until = time.monotonic() + seconds
            if gpus is not None:
                self._gpus_paused_until |= dict.fromkeys(gpus, until)
                self._cupti.release(self._paused())
                return
            self._paused_until = until
            if seconds:
                self._cupti.release()
                self._released = self._driver.release()
            else:
                self._gpus_paused_until = {}

    def fast_samples(
        self, gpus: Collection[str], interval_s: float
    ) -> AbstractContextManager[dict[str, list[Point]]]:
        """Sample these GPUs every `interval_s` while the block runs.

        On exit, the dict holds a series for each of these GPUs that CUPTI could sample meanwhile.
        """
        return self._cupti.fast(list(gpus), interval_s)

    def without_sampling(self, gpus: Collection[str]) -> AbstractContextManager[None]:
        """Keep CUPTI from sampling these GPUs at all while the block runs."""
        return self._cupti.withheld(list(gpus))

    def health(self) -> list[Health]:
        """Return `conditions` as the server gets them."""
        return as_health(self.conditions())

    def conditions(self) -> list[Condition]:
        """Say how the driver is doing, then each failed card, the sources in use and the GPUs' troubles."""
        with self._lock:
            if (left := self._paused_until - time.monotonic()) > 0:
                paused = f"paused for {left:.0f} s more"
                if self._released:
                    return [Condition("nvml", "warning", paused)]
                held = f"{paused}, but a hung GPU keeps NVML open"
                return [Condition("nvml", "warning", held, "stop the daemon to free it")]
            if self._duration_ms is None and not self._closed:
                self._driver.connect()
            found = self._driver.conditions()
            found[0].duration_ms = self._duration_ms or 0.0
            sensors = ((gpu, self._sensors[gpu.uuid]) for gpu in self._gpus)
            return found + summarize(sensors, counters_wanted=self._choice != "nvml")

    def refusal(self, uuid: str) -> str:
        """Say why each source that was tried has no counters for this GPU."""
        with self._lock:
            return self._sensors[uuid].reasons() if uuid in self._sensors else ""

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._cupti.release()
                self._driver.close()
                for source in self._sources.values():
                    source.close()

    def _checked(self, raw: RawSample, answers: BySource) -> GpuSample:
        in_use = SOURCES[next(reversed(answers))]
        return self._sensors[raw.gpu.uuid].sample(raw, answers, in_use.lags, in_use.incomplete)

    def _keep_sensors(self, uuids: set[str]) -> None:
        for uuid in self._sensors.keys() - uuids:
            del self._sensors[uuid]
        self._sensors |= {uuid: Sensor() for uuid in uuids - self._sensors.keys()}

    def _paused(self) -> list[str]:
        now = time.monotonic()
        paused = self._gpus_paused_until = {u: end for u, end in self._gpus_paused_until.items() if end > now}
        return [*paused, *(gpu.uuid for gpu in self._gpus if gpu.parent in paused)] if paused else []

    def _read_options(self) -> ReadOptions:
        restart = [uuid for uuid, sensor in self._sensors.items() if sensor.needs_restart]
        for uuid in restart:
            self._sensors[uuid].restarts += 1
        ours = (os.getpid(), *self._cupti.pids)
        return ReadOptions(gpm="gpm" in self._sources, paused=self._paused(), restart=restart, ours=ours)
