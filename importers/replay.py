"""Loads a file into the store. Nothing is sent until the whole file has been read without fault."""

import pickle
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

import msgspec

from ..core.errors import BadInput
from ..core.figures.metrics import US_PER_HOUR
from ..core.process.client import Client
from .charging import BatchMaker, OutOfOrder, Tally
from .exporters import UNKNOWN_HOST
from .recording.reader import Hints, Reader, Row
from .recording.table import BLOCK_ROWS
from .sending import Uploader
from .stored import StoredTime

_READING = 0.8  # of the progress bar

Progress = Callable[[float], None]


class Replayed(msgspec.Struct, kw_only=True):
    file: str
    format: str
    rows: int
    gpu_hours: float
    unheld_gpu_hours: float
    skipped_gpu_hours: float  # stored before
    gap_gpu_hours: float
    dropped_values: dict[str, int]
    ignored_columns: list[str]
    skipped_lines: int  # totals, units and notes
    last_line_incomplete: bool


def replay(
    path: Path,
    client: Client,
    *,
    host: str = UNKNOWN_HOST,
    workflow: str = "",
    hints: Hints | None = None,
    progress: Progress = lambda _: None,
) -> Replayed:
    """Load a file, and say what became of it. `host` and `workflow` stand in for empty cells."""
    stored = StoredTime(client).of
    hints = (hints or Hints())._replace(has_workflow=bool(workflow))

    def prepare(order: Callable[[Iterator[list[Row]]], Iterator[list[Row]]]) -> tuple[Reader, Tally]:
        reader, maker = Reader(path, hints), BatchMaker(stored, host, workflow)
        prepared.seek(0)
        prepared.truncate()
        blocks = order(reader.blocks(lambda done: progress(done * _READING)))
        prepared.writelines(msgspec.json.encode(batch) + b"\n" for batch in maker.batches(blocks))
        return reader, maker.tally

    with tempfile.TemporaryFile() as prepared:
        try:
            try:
                reader, tally = prepare(iter if path.is_file() else _by_time)  # a pipe cannot be read again
            except OutOfOrder:
                reader, tally = prepare(_by_time)
        except BadInput as error:
            raise error.at(path) from None
        uploader = Uploader(client, tally.loaded)
        _send(prepared, uploader, lambda done: progress(_READING + done * (1 - _READING)))
    return Replayed(
        file=str(path),
        format=reader.format.name,
        rows=tally.rows,
        gpu_hours=(tally.loaded_us - uploader.skipped_us) / US_PER_HOUR,
        unheld_gpu_hours=tally.unheld_us / US_PER_HOUR,
        skipped_gpu_hours=(tally.stored_before_us + uploader.skipped_us) / US_PER_HOUR,
        gap_gpu_hours=tally.gap_us / US_PER_HOUR,
        dropped_values=dict(+reader.dropped_values),
        ignored_columns=reader.notes.ignored_columns,
        skipped_lines=reader.notes.skipped_lines,
        last_line_incomplete=reader.notes.cut_short,
    )


def _by_time(blocks: Iterable[list[Row]]) -> Iterator[list[Row]]:
    """Sort on disk, so that memory stays flat."""
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute("CREATE TABLE rows (time, row)")
        for block in blocks:
            scratch.executemany(
                "INSERT INTO rows VALUES (?, ?)", ((row[0], pickle.dumps(row)) for row in block)
            )
        ordered = scratch.execute("SELECT row FROM rows ORDER BY time")
        while found := ordered.fetchmany(BLOCK_ROWS):
            yield [pickle.loads(row) for (row,) in found]


def _send(prepared: IO[bytes], uploader: Uploader, progress: Progress) -> None:
    size = prepared.tell()
    prepared.seek(0)
    for batch in prepared:
        uploader.add([batch])
        progress(prepared.tell() / size)
    uploader.flush()
