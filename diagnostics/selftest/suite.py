"""Runs the self-test's checks in order. One that fails never hides the rest."""

import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...collectors.gpu.nvml import driver_version
from ...core.errors import WarpwatchError
from ...core.records import Source
from ...core.version import VERSION
from .checks import check_accuracy, check_overhead
from .questions import Questions
from .rig import Intruded, NoCounters, Rig
from .verdict import Finding, Report

_REPEATS = 2


def run(rig: Rig, output: Path | None, kill: bool, announce: Callable[[str], None]) -> Report:
    """Run the whole self-test, calling `announce` before each part."""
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
    suite = _Suite(rig, report, output, announce)
    try:
        suite.check_sources()
        suite.repeat_timings()
        suite.ask_questions(kill)
    except Intruded as error:
        report.errors.append(str(error))
    report.seconds = rig.elapsed_s
    report.conclude()
    return report


class _Suite:
    def __init__(
        self, rig: Rig, report: Report, output: Path | None, announce: Callable[[str], None]
    ) -> None:
        self._rig, self._report, self._output, self._announce = rig, report, output, announce
        self._timed: list[Source] = []

    def check_sources(self) -> None:
        # As in the daemon, a configured exporter keeps its counters.
        sources: list[Source] = ["gpm", "dcgm" if self._rig.settings.dcgm_url else "cupti"]
        working: list[Source] = [source for source in sources if self._read(source)]
        if any(row.wrong for row in self._report.accuracy if row.source == "dcgm"):
            self._report.errors.append("dcgm: if the exporter lags, start it with `--collect-interval 1000`")
        if not self._report.accuracy:
            self._read("nvml")
        self._timed = [source for source in working if self._time(source)]

    def ask_questions(self, kill: bool) -> None:
        for question, experiment in Questions(self._rig, self._output).all(kill).items():
            self._announce(question)
            self._report.findings.append(Finding(question, _answer(self._rig, experiment)))

    def repeat_timings(self) -> None:
        """Time inconclusive loads again.

        A host's own noise can exceed the limit, and more pairs tell it from a slowdown.
        """
        for source in self._timed * _REPEATS:
            if self._report.inconclusive(source) and self._rig.elapsed_s < self._rig.pace.repeat_s:
                self._time(source)

    def _read(self, source: Source) -> bool:
        check = partial(check_accuracy, self._rig, source, self._report, self._output)
        return self._attempt(source, "known kernels", check)

    def _time(self, source: Source) -> bool:
        return self._attempt(source, "slowdown", partial(check_overhead, self._rig, source, self._report))

    def _attempt(self, source: Source, title: str, check: Callable[[], None]) -> bool:
        self._announce(f"{source}: {title}")
        try:
            check()
        except Intruded:
            raise
        except NoCounters as error:
            self._report.unavailable[source] = str(error)
        except Exception as error:
            self._report.errors.append(f"{source}, {title}: {_words(error)}")
        else:
            return True
        return False


def _answer(rig: Rig, experiment: Callable[[], str]) -> str:
    try:
        rig.check_time()
        rig.check_alone(rig.glance())
        return experiment()
    except Intruded:
        raise
    except Exception as error:
        return f"{'not tried' if isinstance(error, NoCounters) else 'no answer'}: {_words(error)}"


def _words(error: Exception) -> str:
    return str(error) if isinstance(error, WarpwatchError) else repr(error)
