"""Writes an answer's rows as CSV."""

from collections.abc import Iterable
from typing import IO

import msgspec

from .text import spreadsheet_safe


def write_csv(file: IO[str], kind: type[msgspec.Struct], rows: Iterable[msgspec.Struct], first: str) -> None:
    """Write a column for each field of `kind`, starting with `first`. Unknown is an empty cell."""
    names = sorted(kind.__struct_fields__, key=lambda name: name != first)
    file.write(",".join(names) + "\n")
    file.writelines(csv_line(row[name] for name in names) for row in map(msgspec.to_builtins, rows))


def csv_line(values: Iterable[object]) -> str:
    """Join values as a line of CSV. All text is quoted, since a spreadsheet may split at `;` or a tab too."""
    return ",".join(map(_cell, values)) + "\n"


def _cell(value: object) -> str:
    if isinstance(value, dict):
        value = msgspec.json.encode(value).decode()
    elif isinstance(value, list | tuple):
        value = (
            " ".join(value)
            if all(isinstance(item, str) for item in value)
            else msgspec.json.encode(value).decode()
        )
    if value is None or value == "":
        return ""
    return '"' + spreadsheet_safe(value).replace('"', '""') + '"' if isinstance(value, str) else str(value)
