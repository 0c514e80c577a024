"""`warpwatch selftest`: checks the sources of counters on a real GPU, and prints the report."""

import statistics
import textwrap
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Exit, Option

from ....core import display
from ....core.settings import load_settings
from ....diagnostics.selftest.rig import Rig
from ....diagnostics.selftest.suite import run
from ....diagnostics.selftest.verdict import Accuracy, Overhead, Report
from ...command import JsonFlag, new_app
from ...render.terminal import print_json, print_table, say, warn

app = new_app()
_FIGURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "gpu_util": (">GPU UTIL", display.percent),
    "sm_efficiency": (">SM EFFICIENCY", lambda value: display.percent(value, 1)),
    "achieved_occupancy": (">OCCUPANCY", lambda value: display.percent(value, 1)),
    "active_warps": (">ACTIVE WARPS", lambda value: display.number(value, 2)),
}


@app.command()
def selftest(
    gpu: Annotated[
        str | None, Option(help="An index or UUID. By default the first GPU that nobody uses.")
    ] = None,
    output: Annotated[Path | None, Option(help="A folder for the recordings and report.json.")] = None,
    kill: Annotated[
        bool,
        Option("--kill", help="Also kill a CUPTI sampler. This has been known to wedge a GPU until a reset."),
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Check every source of GPU counters against kernels with known answers, and time what sampling costs.

    It takes under two minutes, needs a GPU that nobody uses, and changes no GPU setting.
    """
    with closing(Rig(load_settings(), gpu)) as rig:
        if output:
            output.mkdir(parents=True, exist_ok=True)
        report = run(rig, output, kill, lambda step: warn(f"... {step}"))
    if output:
        (output / "report.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    (print_json if json else _print)(report)
    if not report.passed:
        raise Exit(1)


def _print(report: Report) -> None:
    say("{model} ({sm_count} SMs of {max_warps} warps), driver {driver}, {gpu}".format_map(report.setup))
    if report.accuracy:
        say()
        say("Expected / measured")
        headers = ["SOURCE", "CASE", *(header for header, _ in _FIGURES.values()), "RESULT"]
        print_table(headers, map(_accuracy_row, sorted(report.accuracy, key=lambda row: row.source)))
    if report.overhead:
        say()
        say("Sampling off / on")
        headers = ["SOURCE", "LOAD", ">SLOWDOWN", ">SM MHZ", ">WATTS", "RESULT"]
        print_table(headers, map(_overhead_row, report.overhead))
    say()
    for source, why in report.unavailable.items():
        say(f"{source} is unavailable: {why}")
    for finding in report.findings:
        say(finding.question)
        for line in textwrap.wrap(finding.answer, 100):
            say(f"    {line}")
    say()
    say(f"{'Passed' if report.passed else 'FAILED'} in {report.seconds:.0f} s.")
    for failure in report.failures:
        say(f"    {failure}")


def _accuracy_row(row: Accuracy) -> list[str]:
    cells = [
        f"{show(getattr(row.expected, name))} / {show(getattr(row.measured, name))}"
        if (name == "gpu_util") == (row.source == "nvml")
        else ""
        for name, (_, show) in _FIGURES.items()
    ]
    return [row.source, row.case, *cells, "fail" if row.wrong else "pass"]


def _overhead_row(row: Overhead) -> list[str]:
    def both(name: str) -> str:
        arms = [
            [value for run in runs if (value := getattr(run, name)) is not None] for runs in (row.off, row.on)
        ]
        return " / ".join(display.number(statistics.fmean(arm) if arm else None, 0) for arm in arms)

    return [
        row.source,
        row.load,
        display.percent(row.slowdown, 2),
        both("sm_clock_mhz"),
        both("power_w"),
        row.verdict,
    ]
