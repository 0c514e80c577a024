"""Pieces of terminal output that the reports on GPU use share."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct

from ...core import display
from ...core.answers.usage import Figures
from ...core.export import write_csv
from ...core.wire.batch import Origin
from .terminal import print_json, say

FIGURE_HEADERS = (
    ">GPU h",
    ">IDLE h",
    ">UTIL",
    ">SM EFF",
    ">OCC",
    ">WARPS",
    ">TENSOR",
    ">DRAM",
    ">COVER",
    "VERDICT",
)


def figure_cells(row: Figures) -> list[str]:
    return [
        display.hours(row.gpu_hours),
        display.hours(row.idle_gpu_hours),
        *map(display.percent, (row.gpu_util, row.sm_efficiency, row.achieved_occupancy)),
        display.number(row.active_warps),
        *map(display.percent, (row.tensor_active, row.dram_active, row.coverage)),
        row.verdict,
    ]


def period(since: datetime | None, until: datetime | None) -> str:
    if since is None:
        return f"until {display.moment(until)} UTC" if until else "over all time"
    return (
        f"from {display.moment(since)} to {display.moment(until)} UTC"
        if until
        else f"since {display.moment(since)} UTC"
    )


def origin_note(origins: Iterable[Origin]) -> str:
    """Figures that were not measured live say so."""
    present = set(origins)
    other = " and ".join(sorted(present - {"live"}))
    return f" ({'partly ' * ('live' in present)}{other} data)" if other else ""


def printed_for_programs(answer: Struct, kind: type[Struct], first: str, as_json: bool, as_csv: bool) -> bool:
    if as_json:
        print_json(answer)
    elif as_csv:
        write_csv(sys.stdout, kind, getattr(answer, "rows"), first)  # noqa: B009
    return as_json or as_csv


def say_if_more(rows: Sequence[object], offset: int, total: int) -> None:
    if offset + len(rows) < total:
        say(f"{total - offset - len(rows):,} more: use --limit or --offset.")
