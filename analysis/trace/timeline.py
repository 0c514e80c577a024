"""Save a trace's timeline so that any part of it can be drawn without reading the rest.

The file is a versioned header followed by columns, which a query maps and searches. Times are on the same
axis as findings: microseconds from the start of the recording window.
"""

import math
import mmap
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from ...core.errors import BadInput
from ...core.text import clean_name, printable
from . import host
from .model import KERNEL, Column, Trace
from .work.classes import COMMUNICATION, kernel_class

KINDS = ("operator", "annotation", "python", "runtime", "kernel", "memcpy", "memset", "communication")
MOST_LANES = 400  # for the GPUs, and again for the host
MOST_INTERVALS = 20_000
WIDEST = 4096
LONGEST_NAME = 4096

_MAGIC = b"warpwatch timeline 1\n"
_LENGTH = struct.Struct("<Q")


class Lane(Struct):
    """One row of the drawing. An interval with a count above 1 stands for events too small to draw apart.

    Intervals are in order of start. They can overlap, as a CUDA graph's kernels do.
    """

    group: str  # What it belongs to: `GPU 0`, or a host thread
    name: str  # Such as `stream 7`, or `depth 0`
    device: int | None  # The GPU's number in the trace (null for a host thread)
    start_us: list[float]  # The start of each interval, in microseconds from the start of the recording
    end_us: list[float]  # The end of each
    label: list[int]  # For each, an index into the view's `labels`. A merged interval has its longest event's
    count: list[int]  # How many events each stands for
    busy: list[float]  # The share of each that its events cover (0 to 1)


class Counter(Struct):
    """One counter track of one GPU, as columns."""

    device: int  # As in Device
    name: str  # The counter's name
    start_us: list[float]  # As in Lane
    end_us: list[float]  # As in Lane
    value: list[float]  # The mean over each interval


class Label(Struct, omit_defaults=True):
    """The name and kind of the events that share a label."""

    name: str  # The events' name, shortened
    # `operator`, `annotation`, `python`, `runtime`, `kernel`, `memcpy`, `memset` or `communication`
    kind: str
    full_name: str | None = None  # Up to 4,096 characters of the whole name, if `name` is shorter


class View(Struct):
    """Every lane and counter of the trace, in the same order whatever the stretch."""

    start_us: float  # The start of the stretch shown, in microseconds from the start of the recording
    end_us: float  # Its end
    first_us: float  # The start of the whole trace, likewise
    last_us: float  # Its end
    lanes: list[Lane]  # The rows of events
    counters: list[Counter]  # The counter tracks
    labels: list[Label]  # The names that the lanes refer to
    hidden_events: int  # Events in lanes that the timeline has no room for


class _Track(Struct):
    group: str
    name: str
    device: int | None
    is_counter: bool
    rows: int
    offset: int
    has_reach: bool = False  # the latest end so far, to search by where the ends are out of order

    @property
    def types(self) -> tuple[str, ...]:
        """Of its columns: starts, ends, the running total of amounts, any reach, and labels."""
        return ("<f8",) * (3 + self.has_reach) + ("<i4",)


class _Header(Struct):
    first_us: float
    last_us: float
    hidden_events: int
    tracks: list[_Track]
    labels: list[msgspec.Raw]  # decoded only when in view


class _LaneEvents(NamedTuple):
    """One lane's events in order of start. A lane is a GPU stream, a counter track, or a thread at one depth."""

    group: str
    name: str
    device: int | None
    start: Column
    end: Column
    label: Column
    value: Column | float = 1.0
    is_counter: bool = False


def save(trace: Trace, path: str | os.PathLike[str]) -> None:
    """Write the file that `query` reads. It appears at `path` only once it is whole."""
    lanes, labels, hidden = _lay_out(trace)
    tracks, offset = [], 0
    for lane in lanes:
        has_reach = bool((lane.end[1:] < lane.end[:-1]).any())
        track = _Track(
            lane.group, lane.name, lane.device, lane.is_counter, len(lane.start), offset, has_reach
        )
        tracks.append(track)
        offset += _padded(track.rows * sum(np.dtype(kind).itemsize for kind in track.types))
    header = _Header(
        first_us=float(min([0, *(lane.start[0] for lane in lanes)])),
        last_us=float(max([trace.recording.window_us, *(lane.end.max() for lane in lanes)])),
        hidden_events=hidden,
        tracks=tracks,
        labels=[msgspec.Raw(msgspec.msgpack.encode(label)) for label in labels],
    )
    encoded, partial = msgspec.msgpack.encode(header), Path(f"{os.fspath(path)}.partial")
    with partial.open("wb") as file:
        file.write(_MAGIC + _LENGTH.pack(len(encoded)) + encoded)
        for lane, track in zip(lanes, tracks, strict=True):
            file.seek(_padded(file.tell()))
            for column, kind in zip(_stored(lane, track), track.types, strict=True):
                file.write(column.astype(kind).data)
    partial.replace(path)


def _lay_out(trace: Trace) -> tuple[list[_LaneEvents], list[Label], int]:
    """The lanes, their labels, and the number of events left out."""
    lanes = [*_gpu_lanes(trace), *_host_lanes(trace)]
    total = len(trace.host.start) + sum(len(events.start) for events in trace.gpus.values())
    hidden = total - sum(len(lane.start) for lane in lanes)
    used = np.zeros(len(trace.names) * len(KINDS), dtype=bool)
    for lane in lanes:
        used[lane.label] = True
    numbers = np.cumsum(used) - 1
    lanes = [lane._replace(label=numbers[lane.label]) for lane in lanes]
    for (device, name), track in sorted(trace.counters.items())[:MOST_LANES]:
        if len(track.start):
            unlabelled = np.zeros(len(track.start))
            lanes.append(
                _LaneEvents(
                    f"GPU {device}", name, device, track.start, track.end, unlabelled, track.value, True
                )
            )
    return lanes, [_label(trace, key) for key in np.flatnonzero(used).tolist()], hidden


def _label(trace: Trace, key: int) -> Label:
    name, kind = trace.names[key // len(KINDS)], key % len(KINDS)
    short = trace.labels[name] if kind == KERNEL else clean_name(name)
    full = printable(name[:LONGEST_NAME]) + "…" * (len(name) > LONGEST_NAME)
    communicates = kind == KERNEL and kernel_class(name) == COMMUNICATION
    return Label(short, "communication" if communicates else KINDS[kind], None if full == short else full)


def _split(*keys: Column) -> list[Column]:
    """The rows of each distinct combination of keys, in the keys' order."""
    order = np.lexsort(keys[::-1])
    changes = np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])
    return np.split(order, np.flatnonzero(changes) + 1) if len(order) else []


def _gpu_lanes(trace: Trace) -> Iterator[_LaneEvents]:
    for device, events in trace.gpus.items():
        streams = sorted(_split(events.stream), key=len, reverse=True)[
            : max(1, MOST_LANES // len(trace.gpus))
        ]
        for rows in sorted(streams, key=lambda rows: events.stream[rows[0]]):
            mine = events.pick(rows)
            label = mine.name * len(KINDS) + mine.kind
            yield _LaneEvents(
                f"GPU {device}", f"stream {mine.stream[0]:.0f}", device, mine.start, mine.end, label
            )


def _host_lanes(trace: Trace) -> Iterator[_LaneEvents]:
    """Threads with the most events come first."""
    events, depth = trace.host, host.depths(trace.host)
    place = np.argsort(np.argsort(-np.bincount(events.thread), kind="stable"))
    for rows in _split(place[events.thread], depth)[:MOST_LANES]:
        thread, label = (
            clean_name(trace.threads[events.thread[rows[0]]]),
            events.name[rows] * len(KINDS) + events.kind[rows],
        )
        yield _LaneEvents(
            thread, f"depth {depth[rows[0]]}", None, events.start[rows], events.end[rows], label
        )


def _padded(size: int) -> int:
    return -(-size // 8) * 8


def _stored(lane: _LaneEvents, track: _Track) -> tuple[Column, ...]:
    reach = [np.maximum.accumulate(lane.end)] if track.has_reach else []
    return lane.start, lane.end, np.cumsum((lane.end - lane.start) * lane.value), *reach, lane.label


def query(
    path: str | os.PathLike[str],
    start_us: float | None = None,
    end_us: float | None = None,
    width: int = 1200,
) -> View:
    """Return a part of the timeline, by default all, for drawing `width` pixels wide.

    Events are merged into about `MOST_INTERVALS` intervals at most.
    """
    header, data = _open(path)
    start = header.first_us if start_us is None else start_us
    end = max(header.last_us, start + 1) if end_us is None else end_us
    if not (math.isfinite(end - start) and start < end and width > 0):
        raise BadInput(
            "the stretch of timeline is empty", "give a start before the end, and a width in pixels"
        )
    visible = [_visible(data, track, start, end) for track in header.tracks]
    cells = _cells_per_lane([len(columns[0]) for columns in visible], min(width, WIDEST))
    view = View(start, end, header.first_us, header.last_us, [], [], [], header.hidden_events)
    labels: dict[int, int] = {}
    for track, (starts, ends, totals, names) in zip(header.tracks, visible, strict=True):
        first = _groups(starts, ends, np.linspace(start, end, cells + 1))
        last = np.append(first[1:], len(starts))[: len(first)] - 1
        since, until = starts[first], np.maximum.reduceat(ends, first)
        times = since.round(3).tolist(), until.round(3).tolist()
        amount, lengths = totals[last + 1] - totals[first], ends - starts
        if track.is_counter:
            mean = amount / np.add.reduceat(lengths, first).clip(min=1e-9)
            view.counters.append(Counter(track.device or 0, track.name, *times, mean.round(4).tolist()))
            continue
        busy = np.where(first == last, 1, amount / (until - since).clip(min=1e-9)).clip(0, 1)
        shown = [labels.setdefault(name, len(labels)) for name in names[_longest(lengths, first)].tolist()]
        counts = (last - first + 1).tolist()
        view.lanes.append(
            Lane(track.group, track.name, track.device, *times, shown, counts, busy.round(2).tolist())
        )
    view.labels = [msgspec.msgpack.decode(header.labels[label], type=Label) for label in labels]
    return view


def _open(path: str | os.PathLike[str]) -> tuple[_Header, memoryview]:
    with open(path, "rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise BadInput(
                f"{path} is not a timeline that this version reads", "save it again from the trace"
            )
        [length] = _LENGTH.unpack(file.read(_LENGTH.size))
        header = msgspec.msgpack.decode(file.read(length), type=_Header)
        return header, memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[
            _padded(file.tell()) :
        ]


def _visible(data: memoryview, track: _Track, start: float, end: float) -> tuple[Column, ...]:
    """A track's rows in view. The running totals begin one row earlier."""
    starts, ends, totals, *reach, labels = (
        np.frombuffer(data, kind, track.rows, track.offset + 8 * track.rows * number)
        for number, kind in enumerate(track.types)
    )
    first, stop = int((reach or [ends])[0].searchsorted(start)), int(starts.searchsorted(end, "right"))
    totals = totals[first - 1 : stop] if first else np.append(0, totals[:stop])
    rows = slice(first, stop)
    if reach and not (shown := ends[rows] >= start).all():  # some lie within a long one, but before the view
        rows, totals = first + np.flatnonzero(shown), np.append(0, np.diff(totals)[shown].cumsum())
    return starts[rows], ends[rows], totals, labels[rows]


def _cells_per_lane(events: list[int], width: int) -> int:
    """Sparse lanes leave their share of the intervals to dense ones. A cell gives at most two."""
    room = MOST_INTERVALS
    for number, count in enumerate(sorted(events)):
        fair = room // (len(events) - number)
        if count > fair:
            return max(1, min(width, fair // 2))
        room -= count
    return width


def _groups(starts: Column, ends: Column, edges: Column) -> Column:
    """The first row of each interval: events that start in one cell merge, unless one is a cell long itself."""
    if len(starts) <= len(edges):
        return np.arange(len(starts))
    begins = np.zeros(len(starts) + 1, dtype=bool)
    cuts = starts.searchsorted(edges)
    before = cuts[cuts > 0] - 1
    begins[0] = begins[cuts] = True
    begins[before[ends[before] - starts[before] >= edges[1] - edges[0]]] = True
    return np.flatnonzero(begins[:-1])


def _longest(lengths: Column, first: Column) -> Column:
    """The row of each interval's longest event."""
    sizes = np.diff(first, append=len(lengths))
    candidates = np.flatnonzero(lengths == np.repeat(np.maximum.reduceat(lengths, first), sizes))
    return candidates[candidates.searchsorted(first)]
