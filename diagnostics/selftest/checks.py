"""The self-test's two checks of a source: are its readings right, and does it slow a job?"""

import time
from contextlib import ExitStack, closing
from pathlib import Path

import pynvml
from msgspec.structs import replace

from ...collectors.gpu.nvml import optional
from ...collectors.gpu.sources import SOURCES
from ...core.records import Owner, Source
from ...daemon.sampler import Sampler, Tick
from ...importers.recording.writer import write_recording
from ..calibration.cases import IDLE, Case, Figures, cases
from ..calibration.launcher import LOADS
from .rig import Rig
from .verdict import Accuracy, Report, Run, wrong_figures

ROUNDS = (False, True, True, False) * 2  # sampling off and on, in an order that cancels drift


def check_accuracy(rig: Rig, source: Source, report: Report, output: Path | None) -> None:
    """Read every case through one source, and add the results to the report.

    The first source to be read also stands for plain NVML, whose utilisation comes with every sample.
    """
    geometry, ticks = rig.kernels.geometry, []
    judged = {source} if report.accuracy else {source, "nvml"}
    with rig.sampling(source) as sampler, ExitStack() as finish:
        finish.callback(_save, rig, ticks, output and output / f"recording-{source}.csv")
        for case in cases(geometry):
            rig.check_time()
            expected, measured = case.expected(geometry), measure(rig, sampler, case, ticks)
            for name in sorted(judged):
                counters = name != "nvml"
                wrong = wrong_figures(expected, measured, geometry.max_warps, counters)
                shown = measured if counters else Figures(measured.gpu_util)
                report.accuracy.append(
                    Accuracy(source=name, case=case.name, expected=expected, measured=shown, wrong=wrong)
                )


def measure(rig: Rig, sampler: Sampler, case: Case, ticks: list[Tick]) -> Figures:
    """Run one case, let the readings settle and return them. Its ticks are added to `ticks`."""
    rig.kernels.hold(case)
    # An exporter has to finish an interval of its own first.
    settle_s = rig.pace.settle_s * (2.5 if SOURCES[rig.sample_of(sampler.latest).source].lags else 1)
    ticks.append(_labelled(rig, rig.tick(sampler, settle_s), "settling"))
    ticks.append(_labelled(rig, rig.tick(sampler, rig.pace.window_s), case.name))
    sample = rig.sample_of(ticks[-1])
    reading = sample.reading
    return Figures.of(reading.gpu_util, reading.sm_active, reading.sm_occupancy, sample.gpu.max_warps)


def check_overhead(rig: Rig, source: Source, report: Report) -> None:
    """Time each load with sampling off and on. Called again, it adds pairs to the inconclusive loads."""
    earlier = {row.load: row for row in report.overhead if row.source == source}
    loads = [load for load in LOADS if load not in earlier or earlier[load].verdict == "inconclusive"]
    runs: dict[tuple[str, bool], list[Run]] = {(load, on): [] for load in loads for on in (False, True)}
    rig.kernels.hold(IDLE)
    with ExitStack() as sampling, closing(_Gauges(rig)) as gauges:
        sampler = None
        for on in ROUNDS:
            rig.check_time()
            if not on:
                sampling.close()
            sampler = (sampler or sampling.enter_context(rig.sampling(source))) if on else None
            for load in loads:
                runs[load, on].append(_run(rig, load, sampler, gauges))
    for load in loads:
        report.add_runs(source, load, runs[load, False], runs[load, True])


def _run(rig: Rig, load: str, sampler: Sampler | None, gauges: "_Gauges") -> Run:
    """Time one run of a load. One tick falls in each run, which is more often than the daemon's once a second."""
    rig.kernels.begin(load, rig.pace.load_s)
    try:
        time.sleep(rig.pace.load_s / 2)
        if sampler:
            rig.tick(sampler)
        clock, power = gauges.read()
    finally:
        rate = rig.kernels.finish()
    return Run(rate, clock, power)


class _Gauges:
    """Clock and power, by two calls that runs with and without sampling both make."""

    def __init__(self, rig: Rig) -> None:
        pynvml.nvmlInit()
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(rig.gpu.index)

    def read(self) -> tuple[float | None, float | None]:
        milliwatts = optional(pynvml.nvmlDeviceGetPowerUsage, self._handle)
        clock = optional(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_SM)
        return clock, None if milliwatts is None else milliwatts / 1000

    def close(self) -> None:
        pynvml.nvmlShutdown()


def _labelled(rig: Rig, tick: Tick, name: str) -> Tick:
    """Name a tick after its check, and keep only the GPU under test, so that a recording names nobody's job."""
    owner = Owner(workflow=f"selftest: {name}")
    own = [share for share in tick.shares if share.charge.gpu == rig.gpu.uuid]
    return tick._replace(shares=[share._replace(charge=replace(share.charge, owner=owner)) for share in own])


def _save(rig: Rig, ticks: list[Tick], path: Path | None) -> None:
    if path and ticks:
        with path.open("w", encoding="utf-8", newline="") as file:
            write_recording(file, rig.settings.host, ticks)
