"""Writes an answer's rows as CSV."""

from collections.abc import Iterable, Sequence
from typing import IO

import msgspec

from .text import spreadsheet_safe


def write_csv(
    file: IO[str], kind: type[msgspec.Struct], rows: Iterable[msgspec.Struct], first: str, only: str = ""
) -> None:
    """Write a column for each field of `kind`, starting with `first`. Unknown is an empty cell.

    Rows that are `only` some people's work say whose in a last column, since a file travels without its page.
    """
    partial = {"only_work_of": only} if only else {}
    names = sorted(kind.__struct_fields__, key=lambda name: name != first)
    file.write(",".join([*names, *partial]) + "\n")
    for row in map(msgspec.to_builtins, rows):
        file.write(csv_line([*(row[name] for name in names), *partial.values()]))


def whose_work(user: str, teams: Sequence[str]) -> str:
    """Name the work that a user of a private server sees."""
    return " and ".join([user, *(f"team {team}" for team in teams)])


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
