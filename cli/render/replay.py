"""Prints what a replay loaded."""

from ...core import display
from ...importers.replay import Replayed
from .terminal import say


def print_replayed(result: Replayed) -> None:
    """Print how much of one file was loaded, and what was left out and why."""
    kind = "" if result.format == "recording" else f" ({result.format})"
    say(f"{result.file}{kind}: {result.rows:,} rows, {display.hours(result.gpu_hours)} GPU hours loaded.")
    hours = {
        "were already stored, and are skipped": result.skipped_gpu_hours,
        "fall in gaps, and are charged to nobody": result.gap_gpu_hours,
        "name no job or workflow, so they are not ranked (see --workflow)": result.unheld_gpu_hours,
    }
    notes = [
        *(f"{display.hours(amount)} GPU hours {what}." for what, amount in hours.items() if amount),
        *(
            f"{count:,} values of {name} are out of range, and count as unknown."
            for name, count in result.dropped_values.items()
        ),
        *[f"Columns not used: {', '.join(result.ignored_columns)}."] * bool(result.ignored_columns),
        *[f"Lines that are not samples: {result.skipped_lines:,}."] * bool(result.skipped_lines),
        *["The last line is incomplete, and is left for the next replay."] * result.last_line_incomplete,
    ]
    if result.rows and not (result.gpu_hours or any(hours.values())):
        notes.append("A GPU's first row only opens its series: join the files of one series, as with `cat`.")
    for note in notes:
        say(f"  {note}")


def print_how_to_rank() -> None:
    """Print the command that ranks what was loaded."""
    say("Rank them with `warpwatch top --since all`.")
