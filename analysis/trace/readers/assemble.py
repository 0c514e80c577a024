"""Build a `Trace` from a reader's columns: find the window, nest host events, and link GPU work to them."""

from typing import NamedTuple

import numpy as np

from ....core.errors import TooLarge
from ....core.report import Recording
from ....core.text import printable
from .. import host
from ..model import (
    ANNOTATION,
    OPERATOR,
    RUNTIME,
    SAMPLED,
    Column,
    GpuEvents,
    GpuProperties,
    HostEvents,
    Metadata,
    Overhead,
    Samples,
    Trace,
)
from . import geometry
from .columns import EventColumns, GrowingColumns
from .demangler import demangle

Rows = dict[str, Column]

MOST_GPUS = 1024
_YEAR_2010_US = 1.26e15
_USUAL_PERIOD_US = 1000.0  # between a counter's samples
_LARGEST_SAMPLE = 1024  # far above any SM's warps


class ReadCounts(NamedTuple):
    """How many events a reader found in a file, and what it had to repair or drop."""

    events: int
    repaired: int = 0
    dropped: int = 0
    dropped_bytes: int = 0
    truncated: bool = False


def assemble(path: str, columns: EventColumns, metadata: Metadata, counts: ReadCounts) -> Trace:
    """Build the trace. This empties `columns`, so that no event is held twice."""
    (on_host, bad_host), (on_gpu, bad_gpu) = columns.host.finish(), columns.gpu.finish()
    origin, window_us, captured = _window(metadata, [on_host, on_gpu, columns.recording.finish()[0]])
    overhead, _ = columns.overhead.finish()
    for rows in (on_host, on_gpu, overhead):
        rows["start"] = rows.pop("ts") - origin
        rows["end"] = rows["start"] + rows.pop("dur")
    is_unix_time = metadata.base_time_ns or origin > _YEAR_2010_US
    recording = Recording(
        file=printable(path),
        rank=metadata.distributed.rank,
        world_size=metadata.distributed.world_size,
        events=counts.events,
        window_us=round(window_us, 3),
        start_unix_ns=metadata.base_time_ns + round(origin * 1000) if is_unix_time else None,
        captured=captured,
        truncated=counts.truncated,
        damaged_metadata=metadata.damaged and not counts.truncated,
        repaired_events=counts.repaired,
        dropped_events=counts.dropped + bad_host + bad_gpu,
        dropped_bytes=counts.dropped_bytes,
    )
    stride = float(on_host["end"].max(initial=window_us) - on_host["start"].min(initial=0)) + 1
    host_events, links = _nest(on_host, stride)
    on_gpu["name"] = _demangled(columns, on_gpu["name"])
    trace = Trace(
        recording=recording,
        metadata=metadata,
        names=list(columns.names),
        threads=[_thread_name(columns, key) for key in columns.threads],
        thread_keys=list(columns.threads),
        thread_stride=stride,
        host=host_events,
        gpus={},
        counters={key: _samples(track, origin) for key, track in columns.counters.items()},
        overhead=Overhead(**overhead),
        details=columns.details,
    )
    _link(on_gpu, host_events, links)
    devices = np.nan_to_num(on_gpu["device"]).clip(-1, 2**31 - 1).astype(np.int32)
    if len(numbers := sorted(set(devices.tolist()))) > MOST_GPUS:
        raise TooLarge(f"{path} names over {MOST_GPUS} GPUs", "give each rank's trace as a file of its own")
    metadata.gpus = _properties(metadata.gpus, numbers)
    trace.gpus = {n: _gpu_events(trace, n, on_gpu, devices == n) for n in numbers}
    return trace


def _thread_name(columns: EventColumns, key: tuple) -> str:
    name = columns.thread_names.get(key[:2]) or f"thread {key[1]}"
    return f"{name}, sampled" if key[2:] == (SAMPLED,) else name


def _demangled(columns: EventColumns, name: Column) -> Column:
    """Renumber GPU events' names, so that a symbol and its declaration are one kernel."""
    names, numbers = list(columns.names), np.arange(len(columns.names), dtype=np.int32)
    for symbol, declaration in demangle(names[n] for n in np.flatnonzero(np.bincount(name)).tolist()).items():
        numbers[columns.names[symbol]] = columns.names[declaration]
    return numbers[name]


def _properties(listed: dict[int, GpuProperties], used: list[int]) -> dict[int, GpuProperties]:
    """ROCm numbers GPUs one way in its list and another in its events, so one model stands for them all."""
    models = {(gpu.name, gpu.num_sms) for gpu in listed.values()}
    return dict.fromkeys(used, next(iter(listed.values()))) | listed if len(models) == 1 else listed


def _window(metadata: Metadata, groups: list[Rows]) -> tuple[float, float, bool]:
    """The recording's start on the file's clock, its length, and whether a capture stated them."""
    groups = [rows for rows in groups if len(rows["ts"])]
    first = min((float(rows["ts"].min()) for rows in groups), default=0.0)
    length = max((float((rows["ts"] - first + rows["dur"]).max()) for rows in groups), default=0.0)
    if capture := metadata.capture:
        start = (capture.window_start_ns - metadata.base_time_ns) / 1000
        stated = (capture.window_end_ns - capture.window_start_ns) / 1000
        # A truncated file may have lost the base time, and with it the window's place.
        if stated > 0 and (not groups or (start <= first + length and first <= start + stated)):
            return start, stated, True
    return first, length, False


def _nest(rows: Rows, stride: float) -> tuple[HostEvents, Column]:
    # Of two events with the same times, an annotation or Python frame holds an operator, which holds a call.
    inner = (rows["kind"] == OPERATOR) | (rows["kind"] == RUNTIME)
    order = np.lexsort((rows["kind"], inner, -rows["end"], rows["start"], rows["thread"]))
    for name in rows:
        rows[name] = rows[name][order]
    del inner, order  # this is where a large trace needs most memory
    links, end = rows.pop("link"), rows["thread"] * stride
    position = rows["start"] + end
    end += rows["end"]
    return HostEvents(**rows, parent=host.parents(position, end), position=position), links


def _link(rows: Rows, events: HostEvents, links: Column) -> None:
    """Find each GPU event's launch call and operator."""
    rows["launch"] = _look_up(rows["correlation"], links, events.kind == RUNTIME)
    around = host.values_at(host.nearest(events, events.kind <= ANNOTATION), rows["launch"], -1)
    # Some versions write the correlation id again in place of the operator's id.
    ids = np.where(rows["external_id"] == rows["correlation"], np.nan, rows["external_id"])
    rows["operator"] = np.where(
        around >= 0, around, _look_up(ids, links, (events.kind == OPERATOR) & (links > 0))
    )


def _look_up(wanted: Column, ids: Column, among: Column) -> Column:
    rows = np.flatnonzero(among & (ids >= 0))
    if not len(rows):
        return np.full(len(wanted), -1)
    rows = rows[np.argsort(ids[rows], kind="stable")]
    found = rows[np.searchsorted(ids[rows], wanted).clip(max=len(rows) - 1)]
    return np.where(ids[found] == wanted, found, -1)


def _gpu_events(trace: Trace, device: int, every_gpu: Rows, mine: Column) -> GpuEvents:
    order = np.flatnonzero(mine)[np.argsort(every_gpu["start"][mine], kind="stable")]
    rows = {name: column[order] for name, column in every_gpu.items()}
    gpu = trace.metadata.gpus.get(device, GpuProperties())
    blocks = geometry.block_counts(trace, gpu, rows)
    sms = gpu.num_sms or geometry.implied_sms(rows)
    rows["blocks"] = blocks
    rows["sm_fill"] = np.minimum(blocks / sms, 1)
    rows["occupancy"] = geometry.occupancy(
        gpu, blocks, rows["threads"], rows["registers"], rows["shared_memory"]
    )
    rows["stream"] = np.nan_to_num(rows["stream"])
    return GpuEvents._make(rows[name] for name in GpuEvents._fields)


def _samples(track: GrowingColumns, origin: float) -> Samples:
    rows, _ = track.finish()
    order = np.argsort(rows["ts"], kind="stable")
    end, value = rows["ts"][order] - origin, rows["value"][order]
    lengths = np.diff(end, prepend=-np.inf)
    period = np.sort(lengths)[(len(end) - 2) // 2] if len(end) > 1 else _USUAL_PERIOD_US
    # A long silence is lost samples, which the next one does not speak for.
    start = end - np.where(lengths > 3 * period, period, lengths)
    known = (value >= 0) & (value <= _LARGEST_SAMPLE)
    return Samples(start[known], end[known], value[known])
