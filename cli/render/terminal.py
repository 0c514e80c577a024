"""Prints lines, tables, JSON, CSV and progress, to fit the terminal. Users' names stay plain text."""

import io
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from datetime import datetime
from typing import TypeVar

import msgspec
from rich.cells import cell_len, set_cell_size

from ...core import display
from ...core.text import printable

NARROWEST_NAME = 16
PROGRESS_AFTER_S = 0.4  # a quicker job is not worth importing rich for
WIDEST = 120
USUAL_LINES = 37  # where there is no terminal
MOST_NOTES = 4

Layout = TypeVar("Layout")


def say(line: str = "") -> None:
    """Print a line to standard output, with control characters made harmless."""
    print(printable(line))


def warn(line: str) -> None:
    """Print a line to standard error, with control characters made harmless."""
    print(printable(line), file=sys.stderr)


def print_json(value: object) -> None:
    """Print an answer as indented JSON."""
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_csv(
    rows: Iterable[msgspec.Struct], kind: type[msgspec.Struct], *, first: str, only: str = ""
) -> None:
    """Print rows as CSV, with a column for each field of `kind`, starting with `first`."""
    from ...core.export import write_csv  # late, since most runs print no CSV

    write_csv(sys.stdout, kind, rows, first, only)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows in aligned columns.

    A header that starts with `>` aligns its column right. Only a terminal's width cuts text.
    """
    right = [header.startswith(">") for header in headers]
    lines = [[header.removeprefix(">") for header in headers], *([printable(c) for c in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        _shrink(widths, shutil.get_terminal_size().columns - 2 * (len(widths) - 1))
    for line in lines:
        print("  ".join(map(_pad_or_cut, line, widths, right)).rstrip())


def _shrink(widths: list[int], room: int) -> None:
    while sum(widths) > room and max(widths) > NARROWEST_NAME:
        widths[widths.index(max(widths))] -= 1


def _pad_or_cut(cell: str, width: int, right: bool) -> str:
    spare = width - cell_len(cell)
    if spare < 0:
        return set_cell_size(cell, width - 1) + "…"
    return " " * spare + cell if right else cell + " " * spare


def describe_period(since: datetime | None, until: datetime | None) -> str:
    """Put a period into words, such as "since 2026-03-01 00:00 UTC"."""
    if since is None:
        return f"until {display.moment(until)} UTC" if until else "over all time"
    return (
        f"from {display.moment(since)} to {display.moment(until)} UTC"
        if until
        else f"since {display.moment(since)} UTC"
    )


def origin_note(origins: Iterable[str]) -> str:
    """Return a remark such as " (partly simulated data)", or "" if all was measured live."""
    present = set(origins)
    other = " and ".join(sorted(present - {"live"}))
    return f" ({'partly ' * ('live' in present)}{other} data)" if other else ""


def say_no_gpu_time(since: datetime | None, until: datetime | None) -> None:
    """Print that a period has no GPU time, and where else to look."""
    when = describe_period(since, until)
    say(
        f"No GPU time was found {when}. `--since all` includes older data; `warpwatch hosts` shows who reports."
    )


def say_if_more(rows: Sequence[object], offset: int, total: int) -> None:
    """Print how many rows follow this page, if any do."""
    if offset + len(rows) < total:
        say(f"{total - offset - len(rows):,} more: use --limit or --offset.")


def fit_screen(draw: Callable[[Layout], None], layouts: Sequence[Layout]) -> None:
    """Draw the first layout that leaves a line for the prompt, or else the last."""
    lines = shutil.get_terminal_size((WIDEST, USUAL_LINES)).lines

    def fits(layout: Layout) -> bool:
        with redirect_stdout(io.StringIO()) as trial:
            draw(layout)
        return trial.getvalue().count("\n") < lines

    draw(next(filter(fits, layouts), layouts[-1]))


def _width() -> int:
    return max(40, min(WIDEST, shutil.get_terminal_size((WIDEST, 0)).columns))


def paragraph(text: str, first: str = "", rest: str = "") -> None:
    """Print text wrapped to the terminal. `first` and `rest` start its first and later lines."""
    for line in textwrap.wrap(
        text, _width(), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    ):
        say(line)


def shorten(name: str, most: int) -> str:
    """Cut a name to `most` characters in the middle, since related kernels often differ only at the end."""
    tail = most // 3
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def print_notes(notes: list[str]) -> None:
    """Print the first few notes, and count the rest."""
    for note in notes[:MOST_NOTES]:
        paragraph(note, "Note: ", "      ")
    if len(notes) > MOST_NOTES:
        say(f"and {len(notes) - MOST_NOTES} more notes, which --json lists")


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, on a terminal and for a slow job. Yields a function that takes the fraction done."""
    due = time.monotonic() + PROGRESS_AFTER_S if sys.stderr.isatty() else float("inf")
    draw = None
    with ExitStack() as stack:

        def advance(done: float) -> None:
            nonlocal draw
            if time.monotonic() >= due:
                draw = draw or stack.enter_context(_bar(label))
                draw(done)

        yield advance


@contextmanager
def _bar(label: str) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(printable(label)), total=1.0)
        yield lambda done: bar.update(task, completed=done)
