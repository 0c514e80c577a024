"""All GPUs of one host: picks each one's source of counters and hands out checked samples."""

import os
import threading
import time
from collections import Counter
from collections.abc import Collection
from contextlib import AbstractContextManager

from ...core.records import Gpu, GpuSample, Health, Source
from ...core.settings import Settings
from .card import Orders, Raw
from .counters import LASTING, PAUSED, Refusal, Values
from .cupti import Cupti
from .driver import Driver
from .layout import REMAINDER
from .pm_messages import Point, Target
from .sensor import Sensor

Answers = dict[Source, Values | Refusal]
_PLAIN = Refusal("unsupported", "chosen by the `source` setting, and has no SM counters")
_NO_EXPORTER = Refusal("unsupported", "set dcgm_url to this host's dcgm-exporter")
_TOO_OLD = Refusal("unsupported", "needs Turing or later")
_NO_MIG = Refusal("unsupported", "cannot sample MIG instances: use dcgm-exporter")


class GpuMonitor:
    """`sample` belongs to one thread; any may call the rest. A passive monitor never starts CUPTI."""

    def __init__(self, settings: Settings, *, passive: bool = False) -> None:
        proc = settings.host_root / "proc"
        self._choice = settings.source
        self._lock = threading.Lock()
        self._driver = Driver(proc, settings.interval)
        self._cupti = Cupti(proc, settings.interval, passive)
        self._dcgm = None
        if settings.dcgm_url and settings.source in ("auto", "dcgm"):
            from .dcgm import Dcgm

            self._dcgm = Dcgm(settings.dcgm_url, settings.interval)
        self._sensors: dict[str, Sensor] = {}
        self._gpus: list[Gpu] = []
        self._restarts: Counter[str] = Counter()
        self._paused_until = 0.0
        self._gpus_paused_until: dict[str, float] = {}
        self._released = self._closed = False
        self._duration_ms: float | None = None

    def sample(self) -> list[GpuSample]:
        """One sample for each known GPU or MIG instance, covering the time since the last call."""
        with self._lock:
            started = time.monotonic()
            if self._closed or started < self._paused_until:
                self._released = self._closed or self._driver.release()
                raws = self._driver.silent()
            else:
                raws = self._driver.read(self._orders())
            self._gpus = [raw.gpu for raw in raws]
            self._sensors = {gpu.uuid: self._sensors.get(gpu.uuid) or Sensor() for gpu in self._gpus}
            answers = self._counters(raws)
            samples = [self._sensors[raw.gpu.uuid].sample(raw, answers[raw.gpu.uuid]) for raw in raws]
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
        """On exit, the dict holds a series for each of these GPUs that CUPTI could sample meanwhile."""
        return self._cupti.fast(list(gpus), interval_s)

    def health(self) -> list[Health]:
        with self._lock:
            if (left := self._paused_until - time.monotonic()) > 0:
                held = (
                    "" if self._released else ", but a hung GPU keeps NVML open: stop the daemon to free it"
                )
                return [
                    Health(collector="nvml", state="warning", detail=f"paused for {left:.0f} s more{held}")
                ]
            if self._duration_ms is None and not self._closed:
                self._driver.connect()
            found = self._driver.health()
            found[0].duration_ms = self._duration_ms or 0.0
            return found + self._counter_health()

    def refusal(self, uuid: str) -> str:
        """Why each source that was tried has no counters for this GPU."""
        with self._lock:
            return self._sensors[uuid].reasons() if uuid in self._sensors else ""

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._cupti.release()
                self._driver.close()
                if self._dcgm:
                    self._dcgm.close()

    def _paused(self) -> list[str]:
        now = time.monotonic()
        paused = self._gpus_paused_until = {u: end for u, end in self._gpus_paused_until.items() if end > now}
        return [*paused, *(gpu.uuid for gpu in self._gpus if gpu.parent in paused)] if paused else []

    def _orders(self) -> Orders:
        restart = [uuid for uuid, sensor in self._sensors.items() if sensor.needs_restart]
        self._restarts.update(restart)
        ours = (os.getpid(), *self._cupti.pids)
        return Orders(gpm=self._choice in ("auto", "gpm"), paused=self._paused(), restart=restart, ours=ours)

    def _counters(self, raws: list[Raw]) -> dict[str, Answers]:
        """For each GPU, the answer of each source tried, best first."""
        answers: dict[str, Answers] = {}
        rest: list[Raw] = []
        for raw in raws:
            answers[raw.gpu.uuid], settled = self._from_nvml(raw)
            if not settled:
                rest.append(raw)
        wanted = []
        if self._dcgm:
            # Even while the exporter is down: taking the counters would keep it from coming back.
            for uuid, answer in self._dcgm.read(raw.gpu for raw in rest).items() if rest else ():
                answers[uuid]["dcgm"] = answer
        else:
            for raw in rest:
                if why := self._cupti_refusal(raw):
                    answers[raw.gpu.uuid]["cupti"] = why
                else:
                    wanted.append(raw.gpu.uuid)
        for uuid, answer in self._cupti.read(wanted, self._cupti_targets(raws, rest)).items():
            answers[uuid]["cupti"] = answer
        return answers

    def _from_nvml(self, raw: Raw) -> tuple[Answers, bool]:
        """What NVML alone can say, and whether that settles it."""
        if raw.failed or raw.gpm is PAUSED or raw.gpu.uuid.endswith(REMAINDER):
            return {"nvml": raw.gpm}, True
        if self._choice == "nvml":
            return {"nvml": _PLAIN}, True
        if self._choice == "dcgm" and not self._dcgm:
            return {"dcgm": _NO_EXPORTER}, True
        if self._choice not in ("auto", "gpm"):
            return {}, False
        sensor = self._sensors[raw.gpu.uuid]
        if not isinstance(raw.gpm, Refusal):
            sensor.gpm_failures = 0
        elif raw.gpm.cause != "starting":
            sensor.gpm_failures += 1 if raw.gpm.cause == "gpu_error" else LASTING
        elif sensor.gpm_failures >= LASTING:  # only another try, until it gives values
            return {"gpm": sensor.refusals.get("gpm", raw.gpm)}, self._choice == "gpm"
        return {"gpm": raw.gpm}, self._choice == "gpm" or sensor.gpm_failures < LASTING

    def _cupti_targets(self, raws: list[Raw], without_gpm: list[Raw]) -> dict[str, Target]:
        """The GPUs that CUPTI may sample, for the sums or for a trace."""
        if self._choice in ("nvml", "dcgm"):
            return {}
        exported = {raw.gpu.uuid for raw in without_gpm} if self._dcgm else ()
        return {
            raw.gpu.uuid: Target(
                max_warps=raw.gpu.max_warps,
                # A context takes GPU memory that a job may need, so it has to be asked for.
                context="if_needed" if self._choice == "cupti" and not raw.exclusive else "never",
                generation=self._restarts[raw.gpu.uuid],
            )
            for raw in raws
            if not (raw.failed or raw.gpm is PAUSED or raw.gpu.uuid in exported or self._cupti_refusal(raw))
        }

    def _cupti_refusal(self, raw: Raw) -> Refusal | None:
        if raw.gpu.parent:
            return _NO_MIG
        if raw.capability < (7, 5):
            return _TOO_OLD
        return self._sensors[raw.gpu.uuid].clock_check.refusal if self._choice == "auto" else None

    def _counter_health(self) -> list[Health]:
        """One entry for the sources in use, and one for the GPUs' own troubles."""
        accounts: dict[str, list[int]] = {}
        warnings: dict[str, list[int]] = {}
        measured = True
        for gpu in self._gpus:
            sensor = self._sensors[gpu.uuid]
            if not gpu.uuid.endswith(REMAINDER):
                accounts.setdefault(sensor.account(), []).append(gpu.index)
                measured &= sensor.source != "nvml" or self._choice == "nvml"
            for warning in sensor.warnings():
                warnings.setdefault(warning, []).append(gpu.index)
        found = []
        if accounts:
            found.append(
                Health(collector="counters", state="ok" if measured else "warning", detail=_join(accounts))
            )
        if warnings:
            found.append(Health(collector="sensors", state="warning", detail=_join(warnings)))
        return found


def _join(lines: dict[str, list[int]]) -> str:
    return ". ".join(f"GPU {','.join(map(str, sorted(set(at))))}: {line}" for line, at in lines.items())
