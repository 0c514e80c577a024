"""`warpwatch record`: writes this host's samples to a file."""

import threading
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ....core.errors import BadInput, Unavailable
from ....core.process import lifecycle
from ....core.settings import load_settings
from ....core.times import parse_duration
from ....daemon.sampler import Sampler, ticks
from ....importers.recording.writer import write_recording
from ... import options
from ...command import new_app
from ...render.terminal import say

app = new_app()


@app.command()
def record(
    file: Annotated[Path, Argument(metavar="FILE", help="A new CSV file.")],
    duration: Annotated[str | None, Option(help="Stop after this long. By default Ctrl-C stops it.")] = None,
    interval: options.Interval = None,
    source: options.Source = None,
) -> None:
    """Write this host's samples to a recording, which `warpwatch replay` loads anywhere."""
    settings = load_settings(interval=interval, source=source)
    seconds = parse_duration(duration) if duration else None
    if file.is_file() and file.stat().st_size:
        raise BadInput(f"{file} exists", "name a new file, or remove it first")
    stop = lifecycle.begin()
    with closing(Sampler(settings)) as sampler:
        stream = ticks(sampler, settings.interval, stop)
        first = next(stream)
        if not first.samples:
            raise Unavailable(f"nothing to record: {sampler.why_no_gpus()}")
        if seconds is not None:
            timer = threading.Timer(seconds, stop.set)
            timer.daemon = True
            timer.start()
        # One write for each tick, so that a replay of the growing file sees all of a shared GPU's rows or none.
        with file.open("w", buffering=1 << 20, encoding="utf-8", newline="") as output:
            rows = write_recording(output, settings.host, chain([first], stream))
    say(f"Wrote {rows:,} rows to {file}.")
