"""Find trace files, and read each with the reader that recognises it."""

import os
from contextlib import closing
from pathlib import Path

from ...compressed import MAX_BYTES, ExpandedFile, Progress
from ..model import Trace
from .kineto import KinetoReader
from .reader import Reader, not_a_trace

# The first that recognises a file reads it. Kineto's takes any JSON, so other kinds of JSON go before it.
READERS: tuple[Reader, ...] = (KinetoReader(),)


def load(path: str | os.PathLike[str], max_bytes: int = MAX_BYTES, progress: Progress | None = None) -> Trace:
    """Read one trace file, plain or gzipped. Its content chooses the reader, whatever its name."""
    with closing(ExpandedFile(path, max_bytes, progress)) as file:
        return _reader_for(file).read(file)


def _reader_for(file: ExpandedFile) -> Reader:
    if not (head := file.head()):
        raise not_a_trace(file.path, "it is empty", *READERS)
    for reader in READERS:
        if reader.recognises(head):
            return reader
    encodings = " or ".join(dict.fromkeys(reader.encoding for reader in READERS))
    raise not_a_trace(file.path, f"it is not {encodings}", *READERS)


def trace_files(path: Path) -> list[Path]:
    """List the file itself, or a folder's possible traces: its own, or else those of the folders below it."""
    if not path.is_dir():
        return [path]
    suffixes = {suffix for reader in READERS for suffix in reader.suffixes}
    for entries in (path.glob("*"), path.rglob("*")):
        if found := sorted(f for f in entries if f.suffix.lower() in suffixes and f.is_file()):
            return found
    return []
