"""Prints a workflow's or job's load on CPUs and storage, and the likely cause of its starvation."""

from collections.abc import Mapping

from ...core import display
from ...core.answers.job_load import InputOutput
from ...core.figures.starvation import Starvation
from .terminal import say


def print_load(io: InputOutput | None, means: Mapping[str, float | None], cause: Starvation | None) -> None:
    """Print the figures that are known, and the cause if there is one."""
    if io:
        say()
        read, written = display.size(io.disk_read_bytes), display.size(io.disk_write_bytes)
        _say_known({"Read from disk": read, "Written to disk": written})
        if io.network_fs:
            say("It uses a network filesystem, which disk figures may leave out.")
        cores, pressure = display.number(means["cpu_cores"]), display.percent(means["io_pressure"])
        _say_known({"CPU cores for each GPU": cores, "I/O pressure": pressure})
    if cause:
        say(f"Likely cause: {cause.cause}: {cause.evidence}. {cause.fix}")


def _say_known(figures: dict[str, str]) -> None:
    if known := [f"{title}: {value}." for title, value in figures.items() if value != display.DASH]:
        say(" ".join(known))
