"""The table of sources of SM counters, and the one function that asks them."""

from collections.abc import Mapping
from typing import ClassVar

from ...core.records import Source
from ...core.settings import Settings
from .card import RawSample
from .counters import FAULT_TICKS, NO_SM_FIELDS, PAUSED, Refusal, Values
from .cupti.pm_messages import SamplerSetup
from .cupti.source import Cupti
from .layout import REMAINDER
from .sensor import Sensor

ByGpu = dict[str, Values | Refusal]  # by UUID
BySource = dict[Source, Values | Refusal]  # best first

_PLAIN = Refusal("unsupported", "chosen by the `source` setting, and has no SM counters")
_NO_EXPORTER = Refusal("unsupported", "set dcgm_url to this host's dcgm-exporter")
_TOO_OLD = Refusal("unsupported", "needs Turing or later")
_NO_MIG = Refusal("unsupported", "cannot sample MIG instances", "use dcgm-exporter")


class CounterSource:
    """One way to read SM counters. A source overrides `enabled` and `read`, and the rest if it differs."""

    exclusive: ClassVar[bool] = False  # no later source may touch its GPUs' counters, even for a trace
    lags: ClassVar[bool] = False  # its values are older than NVML's of the same tick
    # Why values that it gives may lack SM activity or occupancy.
    incomplete: ClassVar[Refusal] = Refusal("unsupported", "it lacks SM occupancy")

    def __init__(self, settings: Settings, sensors: Mapping[str, Sensor], cupti: Cupti) -> None:
        self._settings, self._sensors, self._cupti = settings, sensors, cupti

    @staticmethod
    def enabled(settings: Settings) -> bool:
        """Whether these settings put the source to any use."""
        raise NotImplementedError

    def read(self, asked: list[RawSample], free: list[RawSample]) -> ByGpu:
        """Return counters or a refusal for each asked GPU, within a bounded wait.

        It is called at every tick. `free` has all the GPUs whose counters it may use, asked or not.
        """
        raise NotImplementedError

    def passes_on(self, uuid: str) -> bool:
        """Whether `auto` should also ask the next source about a GPU that was just read."""
        return False

    def close(self) -> None:
        """Release whatever the source has opened."""


class GpmSource(CounterSource):
    """NVML's GPU performance monitoring, which each card has read along with its other values."""

    @staticmethod
    def enabled(settings: Settings) -> bool:
        return settings.source in ("auto", "gpm")

    def read(self, asked: list[RawSample], free: list[RawSample]) -> ByGpu:
        return {raw.gpu.uuid: self._count_failures(raw.gpm, self._sensors[raw.gpu.uuid]) for raw in asked}

    def passes_on(self, uuid: str) -> bool:
        return self._sensors[uuid].gpm_failures >= FAULT_TICKS

    def _count_failures(self, counters: Values | Refusal, sensor: Sensor) -> Values | Refusal:
        if not isinstance(counters, Refusal):
            sensor.gpm_failures = 0
        elif counters.cause != "starting":
            sensor.gpm_failures += 1 if counters.cause == "gpu_error" else FAULT_TICKS
        elif sensor.gpm_failures >= FAULT_TICKS:  # only another try, until it gives values
            return sensor.refusals.get("gpm", counters)
        return counters


class DcgmSource(CounterSource):
    """A dcgm-exporter. It keeps its GPUs while it is down, or it could not get their counters back."""

    exclusive = lags = True
    incomplete = NO_SM_FIELDS

    def __init__(self, settings: Settings, sensors: Mapping[str, Sensor], cupti: Cupti) -> None:
        from .dcgm import Dcgm  # late, since most hosts have no exporter

        super().__init__(settings, sensors, cupti)
        self._exporter = Dcgm(settings.dcgm_url, settings.interval) if settings.dcgm_url else None

    @staticmethod
    def enabled(settings: Settings) -> bool:
        return settings.source == "dcgm" or (settings.source == "auto" and bool(settings.dcgm_url))

    def read(self, asked: list[RawSample], free: list[RawSample]) -> ByGpu:
        if self._exporter and asked:
            return self._exporter.read(asked)
        return {raw.gpu.uuid: _NO_EXPORTER for raw in asked}

    def close(self) -> None:
        if self._exporter:
            self._exporter.close()


class CuptiSource(CounterSource):
    """CUPTI's PM sampling. It also gives traces their fast counters, so it stands by for GPM's GPUs."""

    @staticmethod
    def enabled(settings: Settings) -> bool:
        return settings.source in ("auto", "gpm", "cupti")

    def read(self, asked: list[RawSample], free: list[RawSample]) -> ByGpu:
        refused: ByGpu = {raw.gpu.uuid: why for raw in asked if (why := self._refusal(raw))}
        allowed = {raw.gpu.uuid: self._setup(raw) for raw in free if not self._refusal(raw)}
        return refused | self._cupti.read([raw.gpu.uuid for raw in asked if raw.gpu.uuid in allowed], allowed)

    def _refusal(self, raw: RawSample) -> Refusal | None:
        if raw.gpu.parent:
            return _NO_MIG
        if raw.capability < (7, 5):
            return _TOO_OLD
        return self._sensors[raw.gpu.uuid].clock_check.refusal if self._settings.source == "auto" else None

    def _setup(self, raw: RawSample) -> SamplerSetup:
        return SamplerSetup(
            max_warps=raw.gpu.max_warps,
            # A context takes GPU memory that a job may need, so it has to be asked for.
            context="if_needed" if self._settings.source == "cupti" and not raw.exclusive else "never",
            generation=self._sensors[raw.gpu.uuid].restarts,
        )


class NvmlSource(CounterSource):
    """Plain NVML, which has no SM counters. Any GPU that is left without them has its values."""

    @staticmethod
    def enabled(settings: Settings) -> bool:
        return settings.source == "nvml"

    def read(self, asked: list[RawSample], free: list[RawSample]) -> ByGpu:
        return {raw.gpu.uuid: _PLAIN for raw in asked}


# Best first.
SOURCES: dict[Source, type[CounterSource]] = {
    "gpm": GpmSource,
    "dcgm": DcgmSource,
    "cupti": CuptiSource,
    "nvml": NvmlSource,
}


def ask_sources(
    sources: Mapping[Source, CounterSource], raws: list[RawSample], fall_back: bool
) -> dict[str, BySource]:
    """Ask the sources in turn, and return for each GPU the answer of each one that was asked about it."""
    answers: dict[str, BySource] = {
        raw.gpu.uuid: {"nvml": raw.gpm} if _is_unreadable(raw) else {} for raw in raws
    }
    asked = free = [raw for raw in raws if not answers[raw.gpu.uuid]]
    for name, source in sources.items():
        for uuid, counters in source.read(asked, free).items():
            answers[uuid][name] = counters
        kept = {raw.gpu.uuid for raw in asked if not (fall_back and source.passes_on(raw.gpu.uuid))}
        asked = [raw for raw in asked if raw.gpu.uuid not in kept]
        if source.exclusive:
            free = [raw for raw in free if raw.gpu.uuid not in kept]
    return answers


def _is_unreadable(raw: RawSample) -> bool:
    """Whether no source could have counters for this GPU. Its `gpm` then says why."""
    return raw.failed or raw.gpm is PAUSED or raw.gpu.uuid.endswith(REMAINDER)
