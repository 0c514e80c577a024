"""`warpwatch io` characterises block I/O traces."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ....core.text import clean_name
from ....core.times import parse_duration
from ...command import JsonFlag, new_app
from ...render.block_io import print_io_reports
from ...render.terminal import print_json, progress

app = new_app()


@app.command()
def io(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="ftrace or blkparse text, plain or gzipped.")
    ],
    slice_length: Annotated[
        str, typer.Option("--slice", metavar="DURATION", help="Length of a time slice.")
    ] = "1s",
    persistence: Annotated[int, typer.Option(help="A run of more requests than this is sequential.")] = 50,
    lba_bytes: Annotated[int | None, typer.Option(help="Block size for nvme events.  [default: 512]")] = None,
    show_slices: Annotated[bool, typer.Option("--slices", help="Also print every time slice.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Characterise block I/O traces. Several files print side by side, or as a JSON list."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin while numpy loads
    from ....analysis.block import characterize

    slice_s = parse_duration(slice_length)
    reports = []
    for path in files:
        with progress(path.name) as advance:
            report = characterize(
                path, slice_s=slice_s, persistence=persistence, lba_bytes=lba_bytes, progress=advance
            )
        if any(other != path and other.name == path.name for other in files):
            report.file = clean_name(str(path))
        reports.append(report)
    if as_json:
        print_json(reports if len(reports) > 1 else reports[0])
    else:
        print_io_reports(reports, show_slices=show_slices)
