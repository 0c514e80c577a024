"""Writes live ticks as a recording."""

import csv
from collections.abc import Iterable
from typing import IO

from ...core.text import spreadsheet_safe
from ...daemon.sampler import Share, Tick
from .layout import COLUMNS, OWNER


def write_recording(file: IO[str], host: str, ticks: Iterable[Tick]) -> int:
    """Write a row for each GPU and holder of each tick, and return the number of rows.

    Each tick is flushed, so the file can be replayed while it grows.
    """
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS)
    count, now_us = 0, None
    for tick in ticks:
        # Timestamps follow the monotonic clock, so a step of the wall clock adds and loses no time.
        now_us = tick.end_us if now_us is None else now_us + tick.end_us - tick.start_us
        writer.writerows(
            [f"{now_us / 1e6:.3f}", spreadsheet_safe(host), *_cells(share)] for share in tick.shares
        )
        file.flush()
        count += len(tick.shares)
    return count


def _cells(share: Share) -> list[str]:
    charge = share.charge
    labels = (charge.model, str(charge.max_warps), charge.source, charge.cause)
    return [
        spreadsheet_safe(charge.gpu),
        f"{share.part:.9g}",
        *map(spreadsheet_safe, (*labels, *(getattr(charge.owner, name) for name in OWNER))),
        *("" if value is None else f"{value:.6g}" for value in share.values),
    ]
