"""`warpwatch analyze` diagnoses trace files."""

import os
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ....analysis.compressed import MAX_BYTES
from ....analysis.trace import analyze, compare
from ....core.report import Report
from ...command import JsonFlag, new_app
from ...render.comparison import print_comparison
from ...render.diagnosis import print_report
from ...render.terminal import print_json, progress

app = new_app()


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """In `old/* --compare new/*`, every file after the option is from after the fix."""
        if "--compare" in args and any(map(os.path.exists, args[: (at := args.index("--compare"))])):
            others = list(takewhile(lambda word: not word.startswith("-"), args[at + 2 :]))
            args[at + 2 : at + 2 + len(others)] = [f"--compare={file}" for file in others]
        return super().parse_args(ctx, args)


@app.command(cls=_Command)
def main(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Traces, plain or gzipped, or a folder of ranks.")
    ],
    after: Annotated[
        list[Path] | None,
        typer.Option("--compare", metavar="AFTER...", help="Traces or a folder from after a fix."),
    ] = None,
    max_gib: Annotated[
        float, typer.Option(min=0, max=2**20, help="Refuse a file that expands past this size.")
    ] = MAX_BYTES // 2**30,
    as_json: JsonFlag = False,
) -> None:
    """Diagnose PyTorch, JAX and Nsight traces: what is wrong, where, and how much a fix can save."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin while numpy loads

    def read(paths: list[Path]) -> Report:
        with progress(f"Reading {paths[0].name}") as advance:
            return analyze(*paths, max_bytes=int(max_gib * 2**30), progress=advance)

    report = read(files)
    if after:
        (print_json if as_json else print_comparison)(compare(report, read(after)))
    else:
        (print_json if as_json else print_report)(report)
