"""Writes an answer's rows as CSV."""

import csv
from collections.abc import Iterable
from typing import IO

import msgspec

from .text import spreadsheet_safe


def write_csv(file: IO[str], kind: type[msgspec.Struct], rows: Iterable[msgspec.Struct], first: str) -> None:
    """Write a column for each field of `kind`, starting with `first`. Unknown is an empty cell."""
    names = sorted(kind.__struct_fields__, key=lambda name: name != first)
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([_cell(row[name]) for name in names] for row in map(msgspec.to_builtins, rows))


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = (
            " ".join(value)
            if all(isinstance(item, str) for item in value)
            else msgspec.json.encode(value).decode()
        )
    return spreadsheet_safe(value) if isinstance(value, str) else value
