"""`warpwatch replay` loads recordings into the store."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ....core.errors import BadInput
from ....importers.replay import UNKNOWN_HOST, replay
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.replay import print_how_to_rank, print_replayed
from ...render.terminal import print_json, progress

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
                print_replayed(results[-1])
    if as_json:
        print_json({"files": results})
    else:
        print_how_to_rank()


def _recordings(given: Path) -> list[Path]:
    if given.is_dir():
        found = sorted(
            path for path in given.glob("[!.]*") if path.name.lower().endswith((".csv", ".csv.gz"))
        )
    else:
        found = [given] if given.exists() else []
    if not found:
        raise BadInput(f"there is no recording at {given}", "name a CSV file, or a folder that has some")
    return found
