"""Reads the output of `nvidia-smi --query-gpu=... --format=csv -l N`."""

import re
from collections.abc import Iterator, Sequence

from ..recording.layout import Column, ColumnNames
from ..recording.table import Block, Notes, read_csv

# Of two for one column, the first is the better. `utilization.memory` is neither memory used nor DRAM activity.
_COLUMNS = {
    "timestamp": Column("timestamp"),
    "uuid": Column("gpu"),
    "index": Column("gpu"),
    "pci.bus_id": Column("gpu"),
    "name": Column("model"),
    "utilization.gpu": Column("gpu_util", 100),
    "memory.used": Column("memory_used_mib"),
    "power.draw": Column("power_w"),
    "power.draw.average": Column("power_w"),
    "power.draw.instant": Column("power_w"),
    "temperature.gpu": Column("temperature_c"),
    "clocks.current.sm": Column("sm_clock_mhz"),
    "clocks.sm": Column("sm_clock_mhz"),
}
_ITS_OWN = re.compile(r'(?i)(?:^|[,;\t])[\s"]*(?:utilization\.(?:gpu|memory)|memory\.used|power\.draw)\b')
_QUERY = (
    "nvidia-smi --query-gpu=timestamp,uuid,index,name,utilization.gpu,memory.used,power.draw --format=csv"
)


def recognises(head: Sequence[str], _: ColumnNames) -> bool:
    return any(_ITS_OWN.search(line) for line in head if "--query" not in line)


def read(lines: Iterator[str], names: ColumnNames, notes: Notes) -> Iterator[Block]:
    notes.better_log = f"`{_QUERY} -l 5`"
    return read_csv(lines, names.with_tools(_COLUMNS), notes)
