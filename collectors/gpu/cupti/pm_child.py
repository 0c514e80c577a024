"""The process that holds CUPTI: `python -m warpwatch.collectors.gpu.cupti.pm_child [LIBCUPTI]`."""

import os
import select
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec

from ..counters import Mean, Refusal, drop_impossible
from ..nvml import driver_version
from .pm_messages import Answer, Decoded, Point, Refused, SamplerSetup
from .pm_metrics import to_values
from .pm_process import libraries, no_library

SILENT_S = 5.0
_SLOW_DRAIN_S, _FAST_DRAIN_S = 2.0, 0.25  # well before a counter image would be full
_REPEATS_NS = 10 * 10**9  # a sample from further back means that the clock was set
_LONGEST_SAMPLE = 20  # intervals; an idle GPU's clock stretches a cycle-triggered one


class PmSampler(Protocol):
    """What the child needs of one GPU's sampler. Tests supply a simulated one."""

    metric_set: str

    def read(self) -> Iterable[Decoded]: ...
    def close(self) -> None: ...


Opener = Callable[[str, SamplerSetup, bool], PmSampler]  # uuid, target, with a context


class GpuSampling:
    """One GPU's samples, folded until the daemon asks for them."""

    def __init__(self, open_sampler: Opener, uuid: str, setup: SamplerSetup) -> None:
        self.setup, self._uuid, self._open_sampler = setup, uuid, open_sampler
        self._mean, self._series, self._dropped = Mean(), list[Point](), set[str]()
        self._sampler: PmSampler | None = None
        self.refusal: Refusal | None = None
        self._may_add_context = setup.context == "if_needed"
        # A later generation follows one whose counters stayed at zero.
        self._has_context = setup.context == "always" or (self._may_add_context and setup.generation > 0)
        self._open()
        self._try_with_context()

    def drain(self) -> None:
        """Fold in the new samples, and rebuild a sampler that has failed or fallen silent."""
        try:
            for decoded in self._sampler.read() if self._sampler else ():
                self._add(*decoded)
        except Refused as refused:
            # After an overflow, only a rebuilt sampler records again. One that never worked is given up.
            self.close()
            self.refusal = refused.refusal
            if self._ended_at is not None:
                self._open()
            else:
                self._try_with_context()
        if self._sampler and time.monotonic() - self._heard_at > SILENT_S:
            self.close()
            self._has_context |= self._may_add_context and self._ended_at is None
            self._open()

    def answer(self) -> Answer:
        """Return the means since the last answer."""
        self.drain()
        mean, series, dropped = self._mean, self._series, self._dropped
        self._mean, self._series, self._dropped = Mean(), [], set()
        return Answer(
            uuid=self._uuid,
            seconds=mean.seconds,
            # A value that was never possible goes on as one, for the daemon to drop and count.
            values=dict.fromkeys(dropped, -1.0) | mean.values(),
            series=series,
            refusal=self.refusal,
        )

    def close(self) -> None:
        sampler, self._sampler = self._sampler, None
        if sampler:
            sampler.close()

    def _open(self) -> None:
        self._ended_at: int | None = None
        try:
            self._sampler, self.refusal = self._open_sampler(self._uuid, self.setup, self._has_context), None
        except Refused as refused:
            self.refusal = refused.refusal
        self._heard_at = time.monotonic()

    def _try_with_context(self) -> None:
        cause = self.refusal and self.refusal.cause
        if cause in ("gpu_error", "unsupported") and self._may_add_context and not self._has_context:
            self._has_context = True
            self._open()

    def _add(self, start_ns: int, end_ns: int, numbers: list[float]) -> None:
        assert self._sampler
        self._heard_at = time.monotonic()
        if self._ended_at is None:  # the first sample's times can be invalid
            self._ended_at = 0
            return
        seconds = (end_ns - start_ns) / 1e9
        repeated = self._ended_at - _REPEATS_NS < end_ns <= self._ended_at
        if repeated or not 0 < seconds <= _LONGEST_SAMPLE * self.setup.interval_s:
            return
        self._ended_at = end_ns
        values = to_values(self._sampler.metric_set, numbers, self.setup.max_warps)
        dropped = drop_impossible(values)
        self._dropped.update(dropped)
        if "sm_active" in dropped or "sm_occupancy" in dropped:
            values = {}
        self._mean.add(values, seconds)
        if values and self.setup.series:
            self._series.append(
                (start_ns, values["sm_active"], values["sm_occupancy"] * self.setup.max_warps)
            )


def serve(open_sampler: Opener) -> None:
    """Answer requests until the daemon closes its pipes or ends, then stop every sampler cleanly."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not reach the daemon as an answer
    samplings: dict[str, GpuSampling] = {}
    try:
        with suppress(BrokenPipeError), answers:
            while (setups := _next_request(samplings.values())) is not None:
                for uuid in [u for u, s in samplings.items() if setups.get(u) != s.setup]:
                    samplings.pop(uuid).close()
                for uuid, setup in setups.items():
                    if uuid not in samplings:
                        _drain(samplings.values())  # opening is slow, and the others' buffers fill meanwhile
                        samplings[uuid] = GpuSampling(open_sampler, uuid, setup)
                    answers.write(msgspec.json.encode(samplings[uuid].answer()) + b"\n")
                    answers.flush()
                    if samplings[uuid].refusal:
                        del samplings[uuid]
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for sampling in samplings.values():
            sampling.close()


def _drain(samplings: Iterable[GpuSampling]) -> None:
    for sampling in samplings:
        sampling.drain()


def _next_request(samplings: Collection[GpuSampling]) -> dict[str, SamplerSetup] | None:
    wait_s = _FAST_DRAIN_S if any(sampling.setup.fast for sampling in samplings) else _SLOW_DRAIN_S
    while not select.select([sys.stdin], [], [], wait_s)[0]:
        _drain(samplings)
    line = sys.stdin.buffer.readline()
    return msgspec.json.decode(line, type=dict[str, SamplerSetup]) if line else None


def _real_opener() -> Opener:
    release = driver_version()
    if not (found := [*map(Path, sys.argv[1:]), *libraries(release)]):
        return _refusing(no_library(release))
    try:
        from . import pm_library, pm_sampler

        pm_library.load(found[0])
    except (ImportError, OSError) as error:
        return _refusing(
            Refusal("unsupported", f"cannot be loaded ({error})", "reinstall warpwatch's `cupti` extra")
        )
    return pm_sampler.PmSampler


def _refusing(why: Refusal) -> Opener:
    def refuse(*_: object) -> PmSampler:
        raise Refused(why.reason, why.remedy, cause=why.cause)

    return refuse


if __name__ == "__main__":
    serve(_real_opener())
