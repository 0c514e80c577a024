"""Lay a trace's events out in lanes: GPU streams, counter tracks, and host threads by depth."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.text import clean_name
from . import host
from .model import KERNEL, Column, Trace
from .names import is_communication, short_name

KINDS = ("operator", "annotation", "python", "runtime", "kernel", "memcpy", "memset", "communication")
MOST_LANES = 400  # for the GPUs, and again for the host


class LaneEvents(NamedTuple):
    """In order of start."""

    group: str
    name: str
    device: int | None
    start: Column
    end: Column
    label: Column
    value: Column | float = 1.0
    is_counter: bool = False


def lanes_of(trace: Trace) -> tuple[list[LaneEvents], list[tuple[str, int]], int]:
    """The lanes, the name and kind of each label, and the number of events left out."""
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
                LaneEvents(
                    f"GPU {device}", name, device, track.start, track.end, unlabelled, track.value, True
                )
            )
    return lanes, [_label(trace, key) for key in np.flatnonzero(used).tolist()], hidden


def _label(trace: Trace, key: int) -> tuple[str, int]:
    name, kind = trace.names[key // len(KINDS)], key % len(KINDS)
    if kind != KERNEL:
        return clean_name(name), kind
    return short_name(name), KINDS.index("communication") if is_communication(name) else kind


def _split(*keys: Column) -> list[Column]:
    """The rows of each distinct combination of keys, in the keys' order."""
    order = np.lexsort(keys[::-1])
    changes = np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])
    return np.split(order, np.flatnonzero(changes) + 1) if len(order) else []


def _gpu_lanes(trace: Trace) -> Iterator[LaneEvents]:
    for device, events in trace.gpus.items():
        streams = sorted(_split(events.stream), key=len, reverse=True)[
            : max(1, MOST_LANES // len(trace.gpus))
        ]
        for rows in sorted(streams, key=lambda rows: events.stream[rows[0]]):
            mine = events.pick(rows)
            label = mine.name * len(KINDS) + mine.kind
            yield LaneEvents(
                f"GPU {device}", f"stream {mine.stream[0]:.0f}", device, mine.start, mine.end, label
            )


def _host_lanes(trace: Trace) -> Iterator[LaneEvents]:
    """Threads with the most events come first."""
    events, depth = trace.host, host.depths(trace.host)
    place = np.argsort(np.argsort(-np.bincount(events.thread), kind="stable"))
    for rows in _split(place[events.thread], depth)[:MOST_LANES]:
        thread, label = (
            clean_name(trace.threads[events.thread[rows[0]]]),
            events.name[rows] * len(KINDS) + events.kind[rows],
        )
        yield LaneEvents(thread, f"depth {depth[rows[0]]}", None, events.start[rows], events.end[rows], label)
