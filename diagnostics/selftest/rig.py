"""The GPU under test, the kernels on it, and the daemon's own sampler pointed at it."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec import Struct
from msgspec.structs import replace

from ...collectors.gpu.cupti.dcgm_watch import DcgmWatch
from ...collectors.gpu.gpm import SHORTEST_INTERVAL_S
from ...collectors.gpu.layout import REMAINDER
from ...collectors.gpu.nvml import keeps_freed_memory
from ...collectors.procfs import Procfs
from ...core.errors import BadInput, Unavailable, WarpwatchError
from ...core.records import Gpu, GpuSample, Source
from ...core.settings import Settings
from ...core.times import HOUR
from ...daemon.sampler import Sampler, Tick
from ..calibration import launcher

_IDLE_UTIL, _IDLE_MIB = 0.05, 256  # the smallest CUDA context takes more


class Pace(Struct, frozen=True):
    """How long each part of the self-test takes."""

    settle_s: float = 1.0  # NVML's utilisation looks back up to a second
    window_s: float = 1.0
    load_s: float = 0.5
    start_s: float = 20.0
    total_s: float = 105.0  # no check starts after this, so that the whole stays under two minutes
    repeat_s: float = 80.0  # nor does a repeat of an inconclusive timing after this


PACE = Pace()


class NoCounters(WarpwatchError):
    """A source that this host does not offer, which is no failure."""


class Intruded(WarpwatchError):
    """Someone else has started to use the GPU."""


class Rig:
    """Picks a GPU that nobody uses, starts the kernels on it and watches that it stays ours."""

    def __init__(self, settings: Settings, wanted: str | None) -> None:
        self.settings, self.pace = settings, PACE
        self._started = time.monotonic()
        with closing(Sampler(replace(settings, source="nvml"))) as sampler:
            tick = sampler.tick()
            if not tick.samples:
                raise Unavailable(f"nothing to test: {sampler.why_no_gpus()}")
            if any(_busy_unseen(sample) for sample in tick.samples):
                time.sleep(2 * self.pace.settle_s)  # a waking GPU scrubs its memory, and reads as busy
                tick = sampler.tick()
            caller = sampler.attribution.identify(os.getpid())
            self.gpu = _choose(tick, wanted, caller.owner.user if caller else "")
            self._others = [sample.gpu.uuid for sample in tick.samples if sample.gpu != self.gpu]
            if not launcher.installed():
                raise Unavailable("the self-test needs cuda-bindings", "install warpwatch's `cupti` extra")
            self.kernels = launcher.Launcher(self.gpu.uuid)
            # Inside a container, the driver may know our kernels' process by another pid.
            listed = {process.pid for process in self.sample_of(sampler.tick()).processes or ()}
        self._ours = listed if len(listed) == 1 else {self.kernels.process.pid}

    @property
    def elapsed_s(self) -> float:
        """The time since the self-test began."""
        return time.monotonic() - self._started

    @property
    def patience_s(self) -> float:
        """How long a sampler may take to start."""
        return min(self.pace.start_s, max(self.pace.total_s - self.elapsed_s, 0) + 5)

    @contextmanager
    def sampling(self, source: Source) -> Iterator[Sampler]:
        """Open a sampler of this GPU's counters alone, and wait until they give values."""
        if source == "cupti":
            self.check_cupti_is_free()
        with closing(Sampler(replace(self.settings, source=source))) as sampler:
            sampler.monitor.pause(HOUR, self._others)
            patience_s = self.patience_s
            deadline = time.monotonic() + patience_s
            while (cause := self.sample_of(self.tick(sampler)).cause) == "starting":
                if time.monotonic() > deadline:
                    raise Unavailable(f"no values after {patience_s:.0f} s")
                time.sleep(2 * SHORTEST_INTERVAL_S)
            if source != "nvml" and cause not in ("", "suspect"):
                why = sampler.monitor.refusal(self.gpu.uuid)
                if cause == "counters_busy":
                    why += " (if a warpwatch daemon runs here, `warpwatch pause 3m` first)"
                raise (Unavailable if cause == "gpu_error" else NoCounters)(why)
            yield sampler

    def check_cupti_is_free(self) -> None:
        """Raise `NoCounters` where the daemon, too, would leave the counters to DCGM."""
        if self.settings.source != "cupti" and (why := DcgmWatch(self.settings, passive=True).refusal()):
            raise NoCounters(why.reason, why.remedy)

    def tick(self, sampler: Sampler, after_s: float = 0.0) -> Tick:
        """Wait `after_s`, take a tick and check that nobody else has come."""
        time.sleep(after_s)
        return self.check_alone(sampler.tick())

    def glance(self) -> Tick:
        """Take one tick without counters."""
        with closing(Sampler(replace(self.settings, source="nvml"))) as sampler:
            return sampler.tick()

    def _strangers(self, tick: Tick) -> list[int]:
        """List others' processes on the GPU. A sampler of ours may still be listed while it ends."""
        pids = {process.pid for process in self.sample_of(tick).processes or ()} - self._ours
        stat = Procfs(self.settings.host_root).stat
        return [pid for pid in pids if not (found := stat(pid)) or found.parent != os.getpid()]

    def sample_of(self, tick: Tick) -> GpuSample:
        """Return the tested GPU's sample."""
        for sample in tick.samples:
            if sample.gpu.uuid == self.gpu.uuid:
                return sample
        raise Unavailable(f"the driver no longer lists GPU {self.gpu.index}", "look for an Xid in `dmesg`")

    def check_alone(self, tick: Tick) -> Tick:
        """Return the tick, or raise `Intruded` if it shows someone else's process on the GPU."""
        if others := self._strangers(tick):
            raise Intruded(f"pid {min(others)} began to use GPU {self.gpu.index}, so the self-test stopped")
        return tick

    def check_time(self) -> None:
        """Raise `Unavailable` once the self-test's time is up."""
        if self.elapsed_s > self.pace.total_s:
            raise Unavailable("no time was left")

    def close(self) -> None:
        self.kernels.close()


def _choose(tick: Tick, wanted: str | None, user: str) -> Gpu:
    samples = [sample for sample in tick.samples if not sample.gpu.uuid.endswith(REMAINDER)]
    if wanted is not None:
        samples = [s for s in samples if wanted.lower() in (str(s.gpu.index), s.gpu.uuid.lower())]
    if not samples:
        raise BadInput("this host has no such GPU", "give --gpu an index or UUID from `nvidia-smi -L`")
    reasons = [_taken(sample, tick, user) for sample in samples]
    if all(reasons):
        raise Unavailable(
            f"GPU {samples[0].gpu.index} {reasons[0]}", "the self-test needs a GPU that nobody uses"
        )
    return samples[reasons.index("")].gpu


def _busy_unseen(sample: GpuSample) -> bool:
    return not sample.processes and (sample.reading.gpu_util or 0) > _IDLE_UTIL


def _taken(sample: GpuSample, tick: Tick, user: str) -> str:
    used_mib = None if keeps_freed_memory(sample.gpu.index) else sample.reading.memory_used_mib
    if sample.processes is None and used_mib is None:
        return "does not say who uses it"
    if sample.processes:
        return f"is in use by pid {sample.processes[0].pid}"
    if _busy_unseen(sample) or (used_mib or 0) > _IDLE_MIB:
        return "is in use by a process that is not visible from here"
    owners = [holder.owner for holder in tick.holders.get(sample.gpu.uuid, ())]
    return next((f"is allocated to {o.workflow or o.job}" for o in owners if not user or o.user != user), "")
