"""The self-test's steps in order. One that fails never hides the rest."""

import platform
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...collectors.gpu.nvml import driver_version
from ...core.errors import WarpwatchError
from ...core.records import Source
from ...core.version import VERSION
from ...workloads.calibration.verdict import Finding, Report
from .checks import check_accuracy, check_overhead
from .questions import Questions
from .rig import Intruded, NoCounters, Rig


def run(rig: Rig, output: Path | None, kill: bool, announce: Callable[[str], None]) -> Report:
    geometry = rig.kernels.geometry
    report = Report(
        setup={
            "warpwatch": VERSION,
            "driver": driver_version(),
            "kernel": platform.release(),
            "gpu": rig.gpu.uuid,
            "model": rig.gpu.model,
            "sm_count": geometry.sm_count,
            "max_warps": geometry.max_warps,
        }
    )
    if geometry.max_warps != rig.gpu.max_warps:
        report.errors.append(
            f"an SM holds {geometry.max_warps} warps, but warpwatch assumes {rig.gpu.max_warps}"
        )
    try:
        _check_sources(rig, report, output, announce)
        for question, experiment in Questions(rig, output).all(kill).items():
            announce(question)
            report.findings.append(Finding(question, _answer(rig, experiment)))
    except Intruded as error:
        report.errors.append(str(error))
    report.seconds = time.monotonic() - rig.started
    report.conclude()
    return report


def _check_sources(rig: Rig, report: Report, output: Path | None, announce: Callable[[str], None]) -> None:
    def step(source: Source, title: str, check: Callable[[], None]) -> bool:
        announce(f"{source}: {title}")
        try:
            check()
        except Intruded:
            raise
        except NoCounters as error:
            report.unavailable[source] = str(error)
        except Exception as error:
            report.errors.append(f"{source}, {title}: {_words(error)}")
        else:
            return True
        return False

    def read(source: Source) -> bool:
        return step(source, "known kernels", partial(check_accuracy, rig, source, report, output))

    # As in the daemon, a configured exporter keeps its counters.
    sources: list[Source] = ["gpm", "dcgm" if rig.settings.dcgm_url else "cupti"]
    working: list[Source] = [source for source in sources if read(source)]
    if any(row.wrong for row in report.accuracy if row.source == "dcgm"):
        report.errors.append("dcgm: if the exporter lags, start it with `--collect-interval 1000`")
    if not report.accuracy:
        read("nvml")
    for source in working:
        step(source, "slowdown", partial(check_overhead, rig, source, report))


def _answer(rig: Rig, experiment: Callable[[], str]) -> str:
    try:
        rig.check_time()
        rig.check_alone()
        return experiment()
    except Intruded:
        raise
    except Exception as error:
        return f"{'not tried' if isinstance(error, NoCounters) else 'no answer'}: {_words(error)}"


def _words(error: Exception) -> str:
    return str(error) if isinstance(error, WarpwatchError) else repr(error)
