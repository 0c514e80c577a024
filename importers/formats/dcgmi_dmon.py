"""Reads the output of `dcgmi dmon -e ...`, which has no clock."""

import re
from collections.abc import Iterator, Sequence

from ...core import dcgm
from ...core.errors import BadInput
from ..recording.layout import Column, ColumnNames
from ..recording.table import Block, Notes
from .spaced import Cells, read_spaced

# The short tags of dcgm_fields.cpp, by field id.
_TAGS = {
    203: "GPUTL",
    1001: "GRACT",
    1002: "SMACT",
    1003: "SMOCC",
    1004: "TENSO",
    1005: "DRAMA",
    1006: "FP64A",
    1007: "FP32A",
    1008: "FP16A",
    1009: "PCITX",
    1010: "PCIRX",
    1011: "NVLTX",
    1012: "NVLRX",
    252: "FBUSD",
    155: "POWER",
    150: "TMPTR",
    100: "SMCLK",
}
_COLUMNS = {
    _TAGS[field.id]: Column(field.metric, field.divisor) for field in dcgm.FIELDS if field.id in _TAGS
}
_HEADER = re.compile(r"(?i)\s*#\s*Entity((?:\s+\S+)+)\s*")


def recognises(head: Sequence[str], _: ColumnNames) -> bool:
    return any(map(_header_in, head))


def read(lines: Iterator[str], names: ColumnNames, notes: Notes) -> Iterator[Block]:
    instances = 0

    def sample_in(_: Cells, cells: Cells) -> Cells | None:
        nonlocal instances
        kind = cells[0].upper() if cells else ""
        instances += kind in ("GPU-I", "GPU-CI")
        return cells[1:] if kind == "GPU" else None

    has_cards = False
    for block in read_spaced(lines, names.with_tools(_COLUMNS), notes, _header_in, sample_in):
        has_cards = True
        yield block
    notes.skipped_lines += instances
    if instances and not has_cards:
        raise BadInput(
            "it has only MIG instances, and names neither their cards nor their sizes",
            "log the cards, as with `dcgmi dmon -i 0,1`, or import dcgm-exporter's history",
        )


def _header_in(line: str) -> Cells | None:
    found = _HEADER.fullmatch(line)
    return ["gpu", *found[1].split()] if found else None
