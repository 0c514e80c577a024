"""Writes live ticks as a recording."""

from collections.abc import Iterable
from decimal import Decimal
from typing import IO

from ...core.export import csv_line
from ...daemon.sampler import Share, Tick
from .layout import COLUMNS, OWNER


def write_recording(file: IO[str], host: str, ticks: Iterable[Tick]) -> int:
    """Write a row for each GPU and holder of each tick, and return the number of rows.

    Each tick is flushed, so the file can be replayed while it grows.
    """
    print(*COLUMNS, sep=",", file=file)
    count, now_us = 0, None
    for tick in ticks:
        # Timestamps follow the monotonic clock, so a step of the wall clock adds and loses no time.
        now_us = tick.end_us if now_us is None else now_us + tick.end_us - tick.start_us
        file.writelines(
            csv_line([Decimal(f"{now_us / 1e6:.3f}"), host, *_cells(share)]) for share in tick.shares
        )
        file.flush()
        count += len(tick.shares)
    return count


def _cells(share: Share) -> list[object]:
    charge = share.charge
    return [
        charge.gpu,
        Decimal(f"{share.part:.9g}"),
        *(charge.model, charge.max_warps, charge.source, charge.cause),
        *(getattr(charge.owner, name) for name in OWNER),
        *(None if value is None else Decimal(f"{value:.6g}") for value in share.values),
    ]
