"""Diagnose traces from PyTorch, JAX and Nsight Systems."""

import os
from pathlib import Path

from ...core.errors import BadInput
from ...core.report import Report
from ..compressed import MAX_BYTES, Progress
from .compare import compare
from .ranks import combine

__all__ = ["analyze", "combine", "compare"]


def analyze(
    *paths: str | os.PathLike[str], max_bytes: int = MAX_BYTES, progress: Progress | None = None
) -> Report:
    """Diagnose trace files, plain or gzipped, or folders of them. Several are read as one job's ranks.

    `progress` is called with the fraction read. Raises `BadInput` for a file that is not a trace, and
    `TooLarge` for one that expands past `max_bytes`.
    """
    from .diagnosis import diagnose  # these need numpy, which `combine` and `compare` do not
    from .readers.load import load, trace_files
    from .readers.reader import NeedsExport, NotATrace

    named = list(map(Path, paths))
    files = list({file.resolve(): file for path in named for file in trace_files(path)}.values())
    reports, skipped, unexported = [], [], None
    for number, file in enumerate(files):
        share = progress and (lambda done, before=number: progress((before + done) / len(files)))
        try:
            reports.append(diagnose(load(file, max_bytes, share)))
        except NotATrace as error:
            if file in named:
                raise
            skipped.append(file.name)
            unexported = error if isinstance(error, NeedsExport) else unexported
    if unexported and not reports:
        raise unexported
    if not reports:
        where = ", ".join(map(str, named)) or "an empty list of paths"
        raise BadInput(
            f"there are no traces in {where}",
            "give .json or .json.gz files from torch.profiler or JAX, or .sqlite files from Nsight Systems",
        )
    report = combine(reports)
    if skipped:
        report.notes.append(f"Skipped, as not traces: {', '.join(skipped)}.")
    return report
