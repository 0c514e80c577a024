"""`warpwatch replay` loads recordings and other tools' files into the store."""

import gc
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ....core.errors import BadInput
from ....core.times import DAY, parse_duration
from ....importers.exporters import UNKNOWN_HOST
from ....importers.recording.reader import Hints
from ....importers.recording.timestamps import Timestamps, parse_zone
from ....importers.replay import replay
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.replay import print_how_to_rank, print_replayed
from ...render.terminal import print_json, progress

app = new_app()


@app.command()
def replay_files(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="Recordings or folders of them, or files of nvidia-smi, dcgmi, Prometheus or Grafana.",
        ),
    ],
    host: Annotated[str, Option(help="The host of rows that name none.")] = UNKNOWN_HOST,
    workflow: Annotated[str, Option(help="The workflow of rows that name none.")] = "",
    column: Annotated[
        list[str] | None,
        Option(
            metavar="THEIRS=OURS", help="What a column holds. THEIRS%=OURS if it is in per cent. Repeat it."
        ),
    ] = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="The zone of times that name none.")] = None,
    start: Annotated[
        str | None, Option(metavar="TIME", help="With no clock: the first sample's time.")
    ] = None,
    step: Annotated[
        str | None, Option(metavar="DURATION", help="With no clock: the time between samples.")
    ] = None,
    gpus: Annotated[
        int | None, Option(metavar="N", min=1, help="If rows name no GPU: how many each round lists.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Load recordings, or other tools' files, into the store. Time that is stored already is skipped."""
    paths = [path for given in files for path in _recordings(given)]
    zone = parse_zone(timezone) if timezone else None
    hints = Hints(column or (), zone, _start_s(start, zone), _step_s(step), gpus)
    results = []
    gc.set_threshold(1_000_000)  # rows hold no cycles, and searching them took a fifth of the time
    with connect(create=True) as client:
        for path in paths:
            with progress(path.name) as advance:
                results.append(
                    replay(
                        path,
                        client,
                        host=host or UNKNOWN_HOST,
                        workflow=workflow,
                        hints=hints,
                        progress=advance,
                    )
                )
            if not as_json:
                print_replayed(results[-1])
    if as_json:
        print_json({"files": results})
    else:
        print_how_to_rank()


def _start_s(start: str | None, zone: tzinfo | None) -> float | None:
    try:
        return Timestamps(zone or UTC).seconds(start) if start else None
    except BadInput as error:
        raise BadInput(f"--start {start!r} {error.reason}", error.remedy) from None


def _step_s(step: str | None) -> float | None:
    seconds = parse_duration(step) if step else None
    if seconds is not None and not 0.001 <= seconds <= DAY:
        raise BadInput(f"--step {step} is not between 1ms and 1d", "give the time between a GPU's samples")
    return seconds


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
