"""What the self-test finds, and whether that passes."""

import statistics
from typing import Literal

from msgspec import Struct, field

from ..calibration.cases import Figures

TOLERANCE = 0.02  # of full scale
UTIL_TOLERANCE = 0.10  # NVML samples utilisation coarsely, over a window of its own
MOST_SLOWDOWN = 0.005

Verdict = Literal["pass", "fail", "inconclusive"]


class Accuracy(Struct, kw_only=True):
    """What one source read during one case, beside the right answer."""

    source: str
    case: str
    expected: Figures
    measured: Figures
    wrong: list[str]  # the figures that are off or missing


class Run(Struct):
    """One timed run of a load."""

    launches_per_s: float
    sm_clock_mhz: float | None = None
    power_w: float | None = None


class Overhead(Struct, kw_only=True):
    """How much one source slows one load."""

    source: str
    load: str
    off: list[Run]
    on: list[Run]
    slowdown: float
    verdict: Verdict


class Finding(Struct):
    """The answer to one of the self-test's questions."""

    question: str
    answer: str


class Report(Struct, kw_only=True):
    """All that the self-test found, as saved in `report.json`."""

    format: int = 1
    setup: dict[str, str | int] = field(default_factory=dict)
    accuracy: list[Accuracy] = []
    overhead: list[Overhead] = []
    unavailable: dict[str, str] = field(default_factory=dict)  # by source
    findings: list[Finding] = []
    errors: list[str] = []  # checks that could not be made
    failures: list[str] = []
    passed: bool = False
    seconds: float = 0.0

    def add_runs(self, source: str, load: str, off: list[Run], on: list[Run]) -> None:
        """Add pairs of runs to a load's earlier ones, and judge it again."""
        for at, row in enumerate(self.overhead):
            if (row.source, row.load) == (source, load):
                self.overhead[at] = compare_runs(source, load, row.off + off, row.on + on)
                return
        self.overhead.append(compare_runs(source, load, off, on))

    def inconclusive(self, source: str) -> bool:
        """Whether any of the source's loads needs more runs."""
        return any(row.source == source and row.verdict == "inconclusive" for row in self.overhead)

    def conclude(self) -> None:
        """List the failures, and set `passed`."""
        self.failures = [
            *self.errors,
            *(
                f"{row.source}, {row.case}: wrong {', '.join(row.wrong)}"
                for row in self.accuracy
                if row.wrong
            ),
            *(
                f"{row.source}, {row.load} load: {row.slowdown:.2%} slower ({row.verdict})"
                for row in self.overhead
                if row.verdict != "pass"
            ),
        ]
        checked = {row.source for row in self.accuracy} - {"nvml"}
        if not checked:
            self.failures.append("no source of SM counters could be checked: run `warpwatch doctor`")
        untimed = checked - {row.source for row in self.overhead}
        self.failures += [f"{source}: its slowdown was not measured" for source in sorted(untimed)]
        self.passed = not self.failures


def wrong_figures(expected: Figures, measured: Figures, max_warps: int, counters: bool = True) -> list[str]:
    """Name the figures that are out of tolerance.

    A figure with no right answer, such as an idle GPU's occupancy, is not judged. A missing one is wrong.
    """
    limits = {
        "sm_efficiency": TOLERANCE,
        "achieved_occupancy": TOLERANCE,
        "active_warps": TOLERANCE * max_warps,
    }
    wrong = []
    for name, limit in (limits if counters else {"gpu_util": UTIL_TOLERANCE}).items():
        right, read = getattr(expected, name), getattr(measured, name)
        # One SM is within the tolerance of zero, which a dead counter also reads. One warp may round to it.
        dead = name == "sm_efficiency" and right and not read
        if right is not None and (read is None or dead or not abs(read - right) <= limit):
            wrong.append(name)
    return wrong


def compare_runs(source: str, load: str, off: list[Run], on: list[Run]) -> Overhead:
    """Judge the median slowdown over pairs of runs. Past the limit, it is inconclusive if some pair was within it."""
    pairs = [
        without.launches_per_s / beside.launches_per_s - 1 for without, beside in zip(off, on, strict=True)
    ]
    slowdown = statistics.median(pairs)
    verdict = "pass" if slowdown < MOST_SLOWDOWN else "inconclusive" if min(pairs) < MOST_SLOWDOWN else "fail"
    return Overhead(source=source, load=load, off=off, on=on, slowdown=slowdown, verdict=verdict)
