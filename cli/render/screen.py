"""Text that fits one terminal screen."""

import io
import shutil
import textwrap
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import TypeVar

from .terminal import say

WIDEST = 120
USUAL_LINES = 37  # where there is no terminal
MOST_NOTES = 4

Layout = TypeVar("Layout")


def fit(draw: Callable[[Layout], None], layouts: Sequence[Layout]) -> None:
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
    for line in textwrap.wrap(
        text, _width(), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    ):
        say(line)


def shorten(name: str, most: int) -> str:
    """Related kernels often differ only at the end."""
    tail = most // 3
    return name if len(name) <= most else f"{name[: most - tail - 1]}…{name[-tail:]}"


def print_notes(notes: list[str]) -> None:
    for note in notes[:MOST_NOTES]:
        paragraph(note, "Note: ", "      ")
    if len(notes) > MOST_NOTES:
        say(f"and {len(notes) - MOST_NOTES} more notes, which --json lists")
