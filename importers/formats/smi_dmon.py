"""Reads the output of `nvidia-smi dmon`."""

import re
from collections.abc import Iterator, Sequence

from ..recording.layout import Column, ColumnNames
from ..recording.table import Block, Notes
from .spaced import Cells, read_spaced

_COLUMNS = {
    "pwr": Column("power_w"),
    "gtemp": Column("temperature_c"),
    "temp": Column("temperature_c"),
    "sm": Column("gpu_util", 100),  # plain utilisation, whatever its name says
    "gract": Column("gpu_util", 100),
    "smutil": Column("sm_active", 100),
    "smocc": Column("sm_occupancy", 100),
    "mmaact": Column("tensor_active", 100),
    "dram": Column("dram_active", 100),
    "fp64": Column("fp64_active", 100),
    "fp32": Column("fp32_active", 100),
    "fp16": Column("fp16_active", 100),
    "pclk": Column("sm_clock_mhz"),
    "fb": Column("memory_used_mib"),
    "txpci": Column("pcie_tx_mib_s"),
    "rxpci": Column("pcie_rx_mib_s"),
}
_HEADER = re.compile(r"(?i)\s*#\s*(date\s+)?(time\s+)?(gpu(?:\s+\w+)+)\s*")


def recognises(head: Sequence[str], _: ColumnNames) -> bool:
    return any(map(_header_in, head))


def read(lines: Iterator[str], names: ColumnNames, notes: Notes) -> Iterator[Block]:
    notes.better_log = "`nvidia-smi dmon -o DT`"
    return read_spaced(lines, names.with_tools(_COLUMNS), notes, _header_in, _sample_in)


def _header_in(line: str) -> Cells | None:
    found = _HEADER.fullmatch(line)
    columns = found[3].lower().split() if found else []
    # `nvidia-smi pmon` has a row for each process.
    if not found or "pid" in columns or not _COLUMNS.keys() & columns:
        return None
    # A date or a time of day alone is no clock.
    return ["timestamp" if found[1] and found[2] else "clock"] * bool(found[1] or found[2]) + columns


def _sample_in(header: Cells, cells: Cells) -> Cells | None:
    if not cells or not cells[0][0].isdigit():
        return None
    return [" ".join(cells[:2]), *cells[2:]] if header[0] == "timestamp" else cells
