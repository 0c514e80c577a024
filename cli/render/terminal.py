"""Tables, JSON and progress for a terminal. Users' names are printed as plain text."""

import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import msgspec
from rich.cells import cell_len, set_cell_size

from ...core.text import printable

NARROWEST_NAME = 16
PROGRESS_AFTER_S = 0.4  # a quicker job is not worth importing rich for


def say(line: str = "") -> None:
    print(printable(line))


def warn(line: str) -> None:
    print(printable(line), file=sys.stderr)


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A header that starts with `>` aligns its column right. Only a terminal's width cuts text."""
    right = [header.startswith(">") for header in headers]
    lines = [[header.removeprefix(">") for header in headers], *([printable(c) for c in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        _shrink(widths, shutil.get_terminal_size().columns - 2 * (len(widths) - 1))
    for line in lines:
        print("  ".join(map(_fit, line, widths, right)).rstrip())


def _shrink(widths: list[int], room: int) -> None:
    while sum(widths) > room and max(widths) > NARROWEST_NAME:
        widths[widths.index(max(widths))] -= 1


def _fit(cell: str, width: int, right: bool) -> str:
    spare = width - cell_len(cell)
    if spare < 0:
        return set_cell_size(cell, width - 1) + "…"
    return " " * spare + cell if right else cell + " " * spare


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done. Draws only on a terminal, and only for a slow job."""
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
