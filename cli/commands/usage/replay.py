"""`warpwatch replay`"""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ....core import display
from ....core.errors import BadInput
from ....importers.replay import UNKNOWN_HOST, Replayed, replay
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.terminal import print_json, progress, say

app = new_app()


@app.command()
def replay_files(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Recordings, or folders of them.")],
    host: Annotated[str, Option(help="The host of rows that name none.")] = UNKNOWN_HOST,
    workflow: Annotated[str, Option(help="The workflow of rows that name none.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Load recordings into the store. Time that is stored already is skipped."""
    paths = [path for given in files for path in _recordings(given)]
    results = []
    gc.set_threshold(1_000_000)  # rows hold no cycles, and searching them took a fifth of the time
    with connect(create=True) as client:
        for path in paths:
            with progress(path.name) as advance:
                results.append(
                    replay(path, client, host=host or UNKNOWN_HOST, workflow=workflow, progress=advance)
                )
            if not as_json:
                _print(results[-1])
    if as_json:
        print_json({"files": results})
    else:
        say("Rank them with `warpwatch top --since all`.")


def _recordings(given: Path) -> list[Path]:
    if given.is_dir():
        found = sorted(
            path for path in given.glob("[!.]*") if path.name.lower().endswith((".csv", ".csv.gz"))
        )
    else:
        found = [given] if given.exists() else []
    if not found:
        raise BadInput(f"there is no recording at {given}: name a CSV file, or a folder that has some")
    return found


def _print(result: Replayed) -> None:
    say(f"{result.file}: {result.rows:,} rows, {display.hours(result.gpu_hours)} GPU hours loaded.")
    hours = {
        "were already stored for their host, and are skipped": result.skipped_gpu_hours,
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
