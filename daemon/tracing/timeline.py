"""Captures one trace through a job's probe. Whatever the probe sends is bounded in size and time."""

import socket
import time
from collections.abc import Iterator
from itertools import chain
from typing import IO, Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ...core.wire.tracing import MAX_DURATION_MS, MAX_TRACE_BYTES, Line, Outcome, Small, TraceOptions
from ...probe import wire
from .counters import CounterTracks, Series
from .failure import CaptureFailed, job_ended, too_large
from .files import Event, sampled_call, with_additions, write_gzip
from .stacks import LoaderWorkers

DEFAULT_MAX_S = 5.0  # for the default two steps
ANSWER_S = 30.0
TRANSFER_S = 180.0
CHUNK_BYTES = 1 << 18

Nanoseconds = Annotated[int, Meta(ge=0, le=2**62)]
ListBytes = Annotated[int, Meta(ge=0, le=16 << 20)]
Annotation = tuple[str, int, Nanoseconds, Nanoseconds]  # name, thread, start, end
Call = tuple[str, int, Nanoseconds, Nanoseconds, Small]  # the same, and its depth in the stack


class _Refused(Struct, tag="refused"):
    reason: Line
    remedy: Line


class _WaitsForLoader(Struct, tag="waits_for_loader"):
    pass


class _Stopping(Struct, tag="stopping"):
    pass


class _Header(Struct, tag="trace"):
    base_ns: Nanoseconds
    start_ns: Nanoseconds
    end_ns: Nanoseconds
    pid: int  # as the job sees it
    devices: list[str]  # UUIDs by CUDA ordinal
    notes: Annotated[list[Line], Meta(max_length=10)]
    annotation_bytes: ListBytes
    trace_bytes: Annotated[int, Meta(ge=0)]
    call_bytes: ListBytes = 0
    steps: int | None = None


def capture_timeline(
    connection: socket.socket,
    options: TraceOptions,
    start_at: float,
    counters: CounterTracks,
    workers: LoaderWorkers,
    file: IO[bytes],
) -> Outcome:
    """Have the probe record a trace, and write it to `file` with annotations, stacks and counter tracks."""
    max_s = MAX_DURATION_MS / 1000 if options.steps or options.duration_ms else DEFAULT_MAX_S
    order = {"type": "order", "start_at": start_at, "max_s": max_s, "steps": options.steps}
    order |= {"duration_s": options.duration_ms and options.duration_ms / 1000}
    order |= {"shapes": options.shapes, "stacks": options.stacks, "force": options.force}
    try:
        connection.settimeout(max_s + ANSWER_S)
        with counters.sampling() as series:
            wire.send(connection, order)
            began = max(start_at, time.time())
            if isinstance(_expect(connection, _WaitsForLoader | _Stopping), _WaitsForLoader):
                workers.start()
                _expect(connection, _Stopping)
        connection.settimeout(TRANSFER_S)
        header = _expect(connection, _Header)
        cost_ms = max(round((time.time() - began) * 1000), 0)
        notes = _receive_trace(connection, header, counters, series, workers, file)
    except TimeoutError:
        raise CaptureFailed(
            "the job stopped answering during the trace", "trace again once it runs"
        ) from None
    except ConnectionError:
        raise job_ended() from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        remedy = "restart the job, so that it has this version of the probe"
        raise CaptureFailed("the probe's answer could not be read", remedy) from None
    return Outcome(method="probe", notes=header.notes + notes, cost_ms=cost_ms)


def _expect(connection: socket.socket, kind: Any) -> Any:
    message = msgspec.convert(wire.receive(connection), kind | _Refused)
    if isinstance(message, _Refused):
        raise CaptureFailed(message.reason or "the probe refused", message.remedy)
    return message


def _receive_trace(
    connection: socket.socket,
    header: _Header,
    counters: CounterTracks,
    series: Series,
    workers: LoaderWorkers,
    file: IO[bytes],
) -> list[str]:
    """Write the file, and return the daemon's notes on it."""
    if header.trace_bytes > MAX_TRACE_BYTES:
        raise too_large(MAX_TRACE_BYTES)
    deadline = time.monotonic() + TRANSFER_S
    annotations, calls = (
        b"".join(_chunks(connection, size, deadline)) or b"[]"
        for size in (header.annotation_bytes, header.call_bytes)
    )
    window = {"window_start_ns": header.start_ns, "window_end_ns": header.end_ns}
    window |= {"steps": header.steps} if header.steps else {}
    of_workers, notes = workers.result()
    sampled = (sampled_call(header.pid, *call) for call in msgspec.json.decode(calls, type=list[Call]))
    added = _added_events(header, msgspec.json.decode(annotations, type=list[Annotation]), series)
    events = chain(added, sampled, of_workers)
    trace = counters.looking_for_kernels(_chunks(connection, header.trace_bytes, deadline))
    write_gzip(file, with_additions(trace, header.base_ns, window, events))
    return notes + (counters.judge(series, header.start_ns, header.end_ns) if header.devices else [])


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
    """Take NVML's prefix off a UUID, as torch does."""
    return uuid.removeprefix("GPU-").removeprefix("MIG-")
