"""`warpwatch analyze`: diagnose trace files."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ..analysis.compressed import MAX_BYTES
from ..analysis.trace import analyze, compare
from ..core.report import Report
from . import output
from .command import JsonFlag, new_app
from .report_view import print_comparison, print_report

app = new_app()


@app.command()
def main(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Traces, plain or gzipped, or a folder of ranks.")
    ],
    after: Annotated[
        list[Path] | None,
        typer.Option("--compare", metavar="AFTER", help="A trace or folder from after a fix."),
    ] = None,
    max_gib: Annotated[
        float, typer.Option(min=0, max=2**20, help="Refuse a file that expands past this size.")
    ] = MAX_BYTES // 2**30,
    as_json: JsonFlag = False,
) -> None:
    """Diagnose PyTorch traces: what is wrong, where, and how much a fix can save."""
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # numpy's idle threads cost more than a small trace does

    def read(paths: list[Path]) -> Report:
        with output.progress(f"Reading {paths[0].name}") as progress:
            return analyze(*paths, max_bytes=int(max_gib * 2**30), progress=progress)

    report = read(files)
    if after:
        (output.print_json if as_json else print_comparison)(compare(report, read(after)))
    else:
        (output.print_json if as_json else print_report)(report)
