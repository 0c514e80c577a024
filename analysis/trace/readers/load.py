"""Find trace files, and read each with the reader that recognises it."""

import os
import re
from contextlib import closing
from pathlib import Path

from ....core.text import either
from ...compressed import MAX_BYTES, ExpandedFile, Progress
from ..model import Trace
from .jax import JaxReader
from .kineto import KinetoReader
from .nsight import NsightReader
from .reader import NeedsExport, Reader, not_a_trace

# The first that recognises a file reads it. Kineto's takes any JSON, so other kinds of JSON go before it.
READERS: tuple[Reader, ...] = (JaxReader(), NsightReader(), KinetoReader())

# Formats that only their own tools read: how each starts, its suffix, what it is, and what to do.
_CLOSED = (
    (
        re.compile(rb"NVIDIA Tegra Profiler Report"),
        ".nsys-rep",
        "an Nsight Systems report, which only Nsight can read",
        "run `nsys export --type sqlite` on it, and give the .sqlite file",
    ),
    (
        # A list of planes, the first of which has an optional id and then its name.
        re.compile(
            rb"\n[\x80-\xff]{0,9}[\0-\x7f](?:\x08[\x80-\xff]{0,9}[\0-\x7f])?\x12.(?:/host:|/device:|Task Env)",
            re.DOTALL,
        ),
        ".pb",
        "an XPlane profile from JAX or TensorFlow",
        "give the .trace.json.gz that JAX writes beside it, or one that xprof converts it to",
    ),
)


def load(path: str | os.PathLike[str], max_bytes: int = MAX_BYTES, progress: Progress | None = None) -> Trace:
    """Read one trace file, plain or gzipped. Its content chooses the reader, whatever its name."""
    with closing(ExpandedFile(path, max_bytes, progress)) as file:
        return _reader_for(file).read(file)


def _reader_for(file: ExpandedFile) -> Reader:
    if not (head := file.head()):
        raise not_a_trace(file.path, "it is empty", *reversed(READERS))
    for start, _, what, remedy in _CLOSED:
        if start.match(head):
            raise NeedsExport(f"{file.path} is {what}", remedy)
    for reader in READERS:
        if reader.recognises(head):
            return reader
    encodings = either(list(dict.fromkeys(reader.encoding for reader in reversed(READERS))))
    raise not_a_trace(file.path, f"it is not {encodings}", *reversed(READERS))


def trace_files(path: Path) -> list[Path]:
    """List the file itself, or a folder's possible traces: its own, or else those of the folders below it."""
    if not path.is_dir():
        return [path]
    suffixes = {suffix for reader in READERS for suffix in reader.suffixes} | {
        closed[1] for closed in _CLOSED
    }
    for entries in (path.glob("*"), path.rglob("*")):
        if found := sorted(f for f in entries if f.suffix.lower() in suffixes and f.is_file()):
            # On request JAX writes the same events a second time.
            from_jax = {file.parent for file in found if file.name.endswith(".trace.json.gz")}
            return [f for f in found if f.name != "perfetto_trace.json.gz" or f.parent not in from_jax]
    return []
