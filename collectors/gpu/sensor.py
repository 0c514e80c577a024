"""Turns one GPU's raw answers into a sample that can be trusted, and remembers what was wrong."""

import logging
import time
from collections import Counter
from collections.abc import Iterable

from ...core.records import Cause, Gpu, GpuSample, Reading, Source
from .card import RawSample
from .counters import FAULT_TICKS, Condition, Refusal, Values, drop_impossible, stuck_at_zero
from .cupti.clock_check import ClockCheck
from .layout import REMAINDER

_RESTART_EVERY = 60  # ticks
_REMEMBER_S = 600.0
log = logging.getLogger("warpwatch.gpu")


class Sensor:
    """Checks one GPU's values from tick to tick, and remembers its source and its troubles."""

    def __init__(self) -> None:
        self.source: Source = "nvml"
        self.refusals: dict[Source, Refusal] = {}  # of the sources tried, best first
        self.gpm_failures = self.restarts = 0
        self.clock_check = ClockCheck()
        self._contradictions = 0
        self._dropped: Counter[str] = Counter()
        self._dropped_at = self._xids_at = -_REMEMBER_S
        self._xids: tuple[int, ...] = ()
        self._unlisted = 0
        self._logged = ""

    @property
    def needs_restart(self) -> bool:
        """Whether the counters have been stuck at zero for long enough to open them afresh."""
        return self._contradictions % _RESTART_EVERY == FAULT_TICKS

    @property
    def lacks_counters(self) -> bool:
        """Whether the source in use gives no SM counters, and is not about to."""
        why = self.refusals.get(self.source)
        return self.source == "nvml" or (why is not None and why.cause != "starting")

    def sample(
        self, raw: RawSample, answers: dict[Source, Values | Refusal], lags: bool, incomplete: Refusal
    ) -> GpuSample:
        """Merge NVML's values and a source's counters into a checked sample.

        `answers` holds each source tried, best first. The last one is the one in use, and `lags` and
        `incomplete` are its own.
        """
        self.refusals = {name: answer for name, answer in answers.items() if isinstance(answer, Refusal)}
        source, counters = next(reversed(answers.items()))
        values = raw.values
        self._count(drop_impossible(values))
        if isinstance(counters, Refusal):
            self.source, cause = source if counters.cause == "starting" else "nvml", self._cause(counters)
            if self.needs_restart:
                self._contradictions += 1
        else:
            self.source = source
            values, cause = self._merge(values, dict(counters), lags)
            if cause == "unsupported":
                self.refusals[source] = incomplete
        self.clock_check.observe(raw, sampled=source == "cupti" and not isinstance(counters, Refusal))
        self._log_changes(raw)
        return GpuSample(
            gpu=raw.gpu,
            source=self.source,
            reading=Reading(**values),
            cause=cause,
            processes=raw.processes,
            throttle_reasons=raw.throttle_reasons,
            xids=raw.xids,
        )

    def reasons(self) -> str:
        """Say why each source that was tried gave no counters."""
        return "; ".join(
            f"{name}: {why.detail}" for name, why in self.refusals.items() if why.cause != "starting"
        )

    def describe_source(self) -> str:
        """Name the source in use, and say why each better one is not."""
        return f"source {self.source}" + (f" ({self.reasons()})" if self.reasons() else "")

    def warnings(self) -> list[tuple[str, str]]:
        """Return the reason and the remedy of each recent trouble."""
        found, recent = [], time.monotonic() - _REMEMBER_S
        if self._contradictions >= FAULT_TICKS:
            found.append(("counters are suspect, reading 0 while kernels run", "reset the GPU if this lasts"))
        if self._dropped and self._dropped_at > recent:
            counts = ", ".join(f"{count} of {name}" for name, count in self._dropped.items())
            found.append((f"impossible values dropped ({counts})", "update the driver if this lasts"))
        if self._xids and self._xids_at > recent:
            found.append((f"Xid {', '.join(map(str, self._xids))}", "see `dmesg`"))
        if self._unlisted >= FAULT_TICKS:
            found.append(("its processes cannot be listed", "run the daemon as root or as the service"))
        return found

    def _cause(self, last: Refusal) -> Cause:
        """Pick the cause to report. A source that could have worked says more than one that never could."""
        causes: list[Cause] = [why.cause for why in self.refusals.values() if why.cause != "unsupported"]
        return causes[-1] if causes else last.cause

    def _merge(self, values: Values, counters: Values, lags: bool) -> tuple[Values, Cause]:
        dropped = drop_impossible(counters)
        self._count(dropped)
        # Only a lagging source's own utilisation can contradict its values.
        gpu_util = (values | counters if lags else counters | values).get("gpu_util")
        self._contradictions = self._contradictions + 1 if stuck_at_zero(counters, gpu_util) else 0
        if self._contradictions or "sm_active" in dropped or "sm_occupancy" in dropped:
            return values, "suspect"
        return counters | values, "" if {"sm_active", "sm_occupancy"} <= counters.keys() else "unsupported"

    def _count(self, dropped: list[str]) -> None:
        if dropped:
            self._dropped.update(dropped)
            self._dropped_at = time.monotonic()

    def _log_changes(self, raw: RawSample) -> None:
        explained = raw.failed or raw.gpu.uuid.endswith(REMAINDER)  # by the card's own health entry
        self._unlisted = self._unlisted + 1 if raw.processes is None and not explained else 0
        if raw.xids:
            self._xids, self._xids_at = raw.xids, time.monotonic()
            log.warning("GPU %d: Xid %s", raw.gpu.index, ", ".join(map(str, raw.xids)))
        if (description := self.describe_source()) != self._logged:
            self._logged = description
            log.info("GPU %d (%s): %s", raw.gpu.index, raw.gpu.uuid, description)


def summarize(sensors: Iterable[tuple[Gpu, Sensor]], counters_wanted: bool) -> list[Condition]:
    """Say which sources are in use, then what troubles there are, grouping GPUs that are alike."""
    descriptions: dict[str, list[int]] = {}
    warnings: dict[tuple[str, str], list[int]] = {}
    lacking = False
    for gpu, sensor in sensors:
        if not gpu.uuid.endswith(REMAINDER):
            descriptions.setdefault(sensor.describe_source(), []).append(gpu.index)
            lacking |= counters_wanted and sensor.lacks_counters
        for warning in sensor.warnings():
            warnings.setdefault(warning, []).append(gpu.index)
    state = "warning" if lacking else "ok"
    return [
        *(Condition("counters", state, f"{_name(at)}: {text}") for text, at in descriptions.items()),
        *(
            Condition("sensors", "warning", f"{_name(at)}: {reason}", remedy)
            for (reason, remedy), at in warnings.items()
        ),
    ]


def _name(indexes: list[int]) -> str:
    return f"GPU {','.join(map(str, sorted(set(indexes))))}"
