"""Reads Grafana's CSV: a column for each series, or in old versions the columns Series, Time and Value."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter

from ...core.errors import BadInput
from ...core.figures.metrics import BY_NAME
from ..recording import table
from ..recording.layout import DELIMITERS, ColumnNames
from ..recording.table import Block, Notes
from .series import HOLDER_COLUMNS, Meaning, meaning_of, without_sliced_cards

_OLD_HEADER = ["series", "time", "value"]
_LABELLED = re.compile(r"([\w:]*)\s*\{(.*)\}")
_LABEL = re.compile(r'\b(\w+)="([^"]*)"')
_GPU = re.compile(r"(?i)(?:(\S+?)[\s:/,-]+)?(?:(GPU-[0-9a-f-]{36})|GPU[\s:#_-]*([0-9]+))")
_NUMBER = re.compile(r"[0-9][0-9.,]*%?")
_JOIN = "in Inspect, choose Series joined by time, with a legend such as {{Hostname}} GPU {{gpu}}"


def recognises(head: Sequence[str], names: ColumnNames) -> bool:
    return any(_header_in(line, names) for line in head)


def read(lines: Iterator[str], names: ColumnNames, notes: Notes) -> Iterator[Block]:
    first, (delimiter, header) = next(
        (number, found) for number, line in enumerate(lines, 1) if (found := _header_in(line, names))
    )
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    place_of = {cell.lower(): at for at, cell in enumerate(header)}
    clock = place_of["time"]

    def samples() -> Iterator[tuple[int, list[str]]]:
        for row in reader:
            cells = [*map(str.strip, row), *[""] * (len(header) - len(row))]
            if any(cells[len(header) :]):
                raise BadInput(f"line {first + reader.line_num} does not fit the header", _JOIN)
            if table.is_time(cells[clock]):
                yield first + reader.line_num, cells
            else:
                notes.skipped_lines += any(cells) and cells != header

    if _is_old(header):
        rows = _old_rows(samples(), itemgetter(*map(place_of.__getitem__, _OLD_HEADER)), names)
    else:
        rows = _joined_rows(samples(), header, clock, names, notes)
    while block := list(islice(rows, table.BLOCK_ROWS)):
        numbers, cells = zip(*block, strict=True)
        used = {key for row in cells for key in row}
        divisors = dict(used)
        if len(divisors) < len(used):
            raise BadInput("two series give one metric in different units", "export one of them")
        columns: dict[str, Sequence[str]] = {key[0]: [row.get(key, "") for row in cells] for key in used}
        yield Block(columns, numbers, divisors, delimiter)


Row = dict[tuple[str, float], str]  # cells by column and divisor


def _joined_rows(
    samples: Iterator[tuple[int, list[str]]], header: list[str], clock: int, names: ColumnNames, notes: Notes
) -> Iterator[tuple[int, Row]]:
    """Yield a row for each holder and time.

    A column that is mapped to a name, such as the host, holds for all series.
    """
    shared = {
        at: c.name for at, cell in enumerate(header) if (c := names.of(cell)) and c.name in HOLDER_COLUMNS
    }
    places = [at for at, cell in enumerate(header) if at != clock and cell and at not in shared]
    # Beside legends that name GPUs, one such as "Mean" or "Notes" is no further GPU.
    gpus = {at for at in places if _names_a_gpu(header[at])} or {*places}
    meanings = without_sliced_cards([_meaning(header[at], names) if at in gpus else None for at in places])
    notes.ignored_columns = [header[at] for at, each in zip(places, meanings, strict=True) if not each]
    by_holder: dict[tuple[str, ...], dict[int, Meaning]] = defaultdict(dict)
    seen: set[object] = set()
    for at, meaning in zip(places, meanings, strict=True):
        if meaning:
            # Series with labels may repeat a holder's, as replicas do. Equal legends may be any two GPUs.
            key = header[at] if _LABELLED.fullmatch(header[at]) else meaning
            if key in seen:
                raise BadInput(f"two columns are for {header[at][:60]!r}", _JOIN)
            seen.add(key)
            by_holder[meaning.holder][at] = meaning
    for number, cells in samples:
        for series in by_holder.values():
            if known := [(meaning, cells[at]) for at, meaning in series.items() if cells[at]]:
                yield (
                    number,
                    _row(cells[clock], known) | {(name, 1): cells[at] for at, name in shared.items()},
                )


def _old_rows(
    samples: Iterator[tuple[int, list[str]]], in_order: itemgetter, names: ColumnNames
) -> Iterator[tuple[int, Row]]:
    meanings: dict[str, Meaning | None] = {}
    for number, cells in samples:
        legend, moment, value = in_order(cells)
        if legend not in meanings:
            meanings[legend] = _meaning(legend, names)
        if (meaning := meanings[legend]) and value not in ("", "null"):
            yield number, _row(moment, [(meaning, value)])


def _row(moment: str, known: list[tuple[Meaning, str]]) -> Row:
    row: Row = {(name, 1): cell for name, cell in zip(HOLDER_COLUMNS, known[0][0].holder, strict=True)}
    best = {each.column.name: (each.column, cell) for each, cell in sorted(known, key=lambda k: -k[0].rank)}
    for column, cell in best.values():
        if column.divisor == 100:  # so that it can share a column with fractions
            row[column.name, 1] = f"{cell.removesuffix('%')}%" if cell[-1] in "0123456789%" else cell
        else:
            row[column] = cell
    return row | {("timestamp", 1): moment}


def _meaning(legend: str, names: ColumnNames) -> Meaning | None:
    if found := _LABELLED.fullmatch(legend):
        labels = {"__name__": found[1], **dict(_LABEL.findall(found[2]))}
    elif found := _GPU.match(legend):
        labels = {"Hostname": found[1] or "", "gpu": found[2] or found[3]}
    else:  # such a legend is all that tells its GPU from the others
        labels = {"gpu": legend}
    return meaning_of(labels, legend, names)


def _names_a_gpu(legend: str) -> bool:
    return bool(_LABELLED.fullmatch(legend) or _GPU.match(legend))


def _header_in(line: str, names: ColumnNames) -> tuple[str, list[str]] | None:
    """Give the delimiter and the cells of a header that has a column Time, and others."""
    for delimiter in DELIMITERS if "time" in line.lower() else ():
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        header = list(map(str.strip, row))
        # A job, too, may be called that.
        is_sample = any(map(_NUMBER.fullmatch, header)) and header[0].lower() != "time"
        if "time" in map(str.lower, header) and sum(map(bool, header)) > 1 and not is_sample:
            return None if _is_by_gpu(header, names) else (delimiter, header)
    return None


def _is_by_gpu(header: list[str], names: ColumnNames) -> bool:
    """Say whether a table has a row for each GPU, as a column for the GPU or one for each metric shows."""
    if _is_old(header):
        return False
    others = (cell for cell in header if cell.lower() != "time" and not _names_a_gpu(cell))
    columns = [each.name for each in map(names.of, others) if each]
    metrics = [name for name in columns if name in BY_NAME]
    return "gpu" in columns or 0 < len(metrics) == len(set(metrics))


def _is_old(header: list[str]) -> bool:
    return sorted(map(str.lower, header)) == _OLD_HEADER
