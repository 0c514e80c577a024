"""Captures one trace through a job's probe. Whatever the probe sends is bounded in size and time."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import IO, Annotated

import msgspec
from msgspec import Meta, Struct

from ...core.wire.tracing import MAX_DURATION_MS, MAX_TRACE_BYTES, Line, Outcome, TraceOptions
from ...probe import wire
from .failure import CaptureFailed, job_ended, too_large
from .files import Event, with_additions, write_gzip

DEFAULT_MAX_S = 5.0  # for the default two steps
ANSWER_S = 30.0
TRANSFER_S = 180.0
CHUNK_BYTES = 1 << 18

Nanoseconds = Annotated[int, Meta(ge=0, le=2**62)]
Series = Mapping[str, Sequence[tuple[int, float, float]]]  # by UUID: time, SM efficiency, active warps
Annotation = tuple[str, int, Nanoseconds, Nanoseconds]  # name, thread, start, end


class _Refused(Struct, tag="refused"):
    reason: Line
    remedy: Line


class _Stopping(Struct, tag="stopping"):
    pass


class _Header(Struct, tag="trace"):
    base_ns: Nanoseconds
    start_ns: Nanoseconds
    end_ns: Nanoseconds
    pid: int  # as the job sees it
    devices: list[str]  # UUIDs by CUDA ordinal
    notes: Annotated[list[Line], Meta(max_length=10)]
    annotation_bytes: Annotated[int, Meta(ge=0, le=8 << 20)]
    trace_bytes: Annotated[int, Meta(ge=0)]
    steps: int | None = None


def capture_timeline(
    connection: socket.socket,
    options: TraceOptions,
    start_at: float,
    fast_samples: Callable[[], AbstractContextManager[Series]],
    file: IO[bytes],
) -> Outcome:
    """Have the probe record a trace, and write it to `file` with annotations and counter tracks added."""
    max_s = MAX_DURATION_MS / 1000 if options.steps or options.duration_ms else DEFAULT_MAX_S
    order = {"type": "order", "start_at": start_at, "max_s": max_s, "steps": options.steps}
    order |= {"duration_s": options.duration_ms and options.duration_ms / 1000}
    order |= {"shapes": options.shapes, "stacks": options.stacks, "force": options.force}
    try:
        connection.settimeout(max_s + ANSWER_S)
        with fast_samples() as series:
            wire.send(connection, order)
            began = max(start_at, time.time())
            _expect(connection, _Stopping)
        connection.settimeout(TRANSFER_S)
        header = _expect(connection, _Header)
        cost_ms = max(round((time.time() - began) * 1000), 0)
        _receive_trace(connection, header, series, file)
    except TimeoutError:
        raise CaptureFailed(
            "the job stopped answering during the trace", "trace again once it runs"
        ) from None
    except ConnectionError:
        raise job_ended() from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        remedy = "restart the job, so that it has this version of the probe"
        raise CaptureFailed("the probe's answer could not be read", remedy) from None
    return Outcome(method="probe", notes=header.notes, cost_ms=cost_ms)


def _expect(connection: socket.socket, kind: type) -> _Header:
    message = msgspec.convert(wire.receive(connection), kind | _Refused)
    if isinstance(message, _Refused):
        raise CaptureFailed(message.reason or "the probe refused", message.remedy)
    return message


def _receive_trace(connection: socket.socket, header: _Header, series: Series, file: IO[bytes]) -> None:
    if header.trace_bytes > MAX_TRACE_BYTES:
        raise too_large(MAX_TRACE_BYTES)
    deadline = time.monotonic() + TRANSFER_S
    annotations = msgspec.json.decode(
        b"".join(_chunks(connection, header.annotation_bytes, deadline)), type=list[Annotation]
    )
    window = {"window_start_ns": header.start_ns, "window_end_ns": header.end_ns}
    window |= {"steps": header.steps} if header.steps else {}
    trace = _chunks(connection, header.trace_bytes, deadline)
    write_gzip(
        file, with_additions(trace, header.base_ns, window, _added_events(header, annotations, series))
    )


def _chunks(connection: socket.socket, size: int, deadline: float) -> Iterator[bytes]:
    while size:
        if time.monotonic() > deadline:
            raise TimeoutError
        if not (chunk := connection.recv(min(size, CHUNK_BYTES))):
            raise ConnectionError
        size -= len(chunk)
        yield chunk


def _added_events(header: _Header, annotations: list[Annotation], series: Series) -> Iterator[Event]:
    for name, thread, start_ns, end_ns in annotations:
        where = {"pid": header.pid, "tid": thread, "ts": start_ns, "dur": (end_ns - start_ns) / 1000}
        yield {"ph": "X", "cat": "user_annotation", "name": name, **where}
    ordinals = {_bare(uuid): ordinal for ordinal, uuid in enumerate(header.devices)}
    for uuid, points in series.items():
        ordinal = ordinals.get(_bare(uuid), 0 if len(series) == len(header.devices) == 1 else None)
        for time_ns, *values in points if ordinal is not None else ():
            for name, value in zip(("SM efficiency", "Active warps"), values, strict=True):
                yield {
                    "ph": "C",
                    "name": name,
                    "pid": ordinal,
                    "ts": time_ns,
                    "args": {"value": round(value, 4)},
                }


def _bare(uuid: str) -> str:
    """torch leaves off the prefix that NVML gives."""
    return uuid.removeprefix("GPU-").removeprefix("MIG-")
