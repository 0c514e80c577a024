"""Writes a capture's gzipped file as its bytes arrive."""

import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import msgspec
from isal import isal_zlib

from .failure import CaptureFailed, too_large

MAX_HEAD_BYTES = 4 << 20
MAX_STORED_BYTES = 256 << 20

Event = dict[str, Any]  # "ts" is in Unix nanoseconds until it is written

_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[')


def sampled_call(pid: int, name: str, thread: int, start_ns: int, end_ns: int, depth: int) -> Event:
    """Return the event for a Python call that was seen in samples of a stack."""
    inset_ns = 10 * depth  # a call seen in the same samples as its caller must still lie inside it
    times = {"ts": start_ns + inset_ns, "dur": max(end_ns - start_ns - 2 * inset_ns, 1) / 1000}
    kind = {"ph": "X", "cat": "python_function", "name": name}
    return {**kind, "pid": pid, "tid": thread, **times, "args": {"sampled": True}}


def timed_from(base_ns: int, event: Event) -> Event:
    """Return the event with its time as a trace file has it: in microseconds from `base_ns`."""
    return event | {"ts": (event["ts"] - base_ns) / 1000}


def write_gzip(file: IO[bytes], chunks: Iterable[bytes]) -> None:
    """Compress the chunks into `file`, up to the size limit."""
    packer = isal_zlib.compressobj(level=1, wbits=31)
    for chunk in chunks:
        file.write(packer.compress(chunk))
        if file.tell() > MAX_STORED_BYTES:
            raise too_large(MAX_STORED_BYTES)
    file.write(packer.flush())


def with_additions(
    trace: Iterator[bytes], base_ns: int, window: dict[str, int], events: Iterable[Event]
) -> Iterator[bytes]:
    """Yield Kineto's file with our key and events put in ahead of its own events, which are not parsed."""
    head = b""
    while not (found := _EVENTS_BEGIN.search(head)):
        if len(head) > MAX_HEAD_BYTES or not (chunk := next(trace, b"")):
            raise CaptureFailed("the job sent something that is not a torch.profiler trace", "trace again")
        head += chunk
    yield head[: found.start()] + b'"warpwatch": ' + msgspec.json.encode(window) + b",\n" + found[0]
    for event in events:
        yield b"\n  " + msgspec.json.encode(timed_from(base_ns, event)) + b","
    yield head[found.end() :]
    yield from trace
