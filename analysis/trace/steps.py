"""Find a trace's steps, and time them by when the GPU finished each."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ...core.text import clean_name
from .host import STEP_MARKS, round_us, values_at
from .model import ANNOTATION, Column, GpuEvents, Trace, once_per_trace

WARM_UP_SHARE = 0.1  # of a step, lost to loading or compiling
WARM_UP_LENGTH = 1.5  # times the longest later step
MOST_KINDS = 20
_ONCE_A_STEP = ("Optimizer.step#", "enumerate(DataLoader)")
_STUB = 0.05  # of the usual step: the profiler opens one more just before it stops
_ODD_TAIL = 0.1  # of a step
_SERIAL = re.compile(r"(?<=^execute_diffusion_)\d+_")


@dataclass
class Marks:
    """Where the host's steps begin and end."""

    edges: Column
    count: int  # a step before the first edge may count too
    thread: int
    kinds: dict[str, int]  # how often each batch came, where an inference engine's marks describe them


@dataclass
class Steps:
    """A trace's steps, and the stretch of those that were timed."""

    count: float | None = None
    mean_us: float | None = None
    spread_us: float | None = None
    timed: int | None = None
    warm_up: int = 0
    stretch: tuple[float, float] | None = None


@once_per_trace
def step_marks(trace: Trace) -> Marks | None:
    """Find the steps from a profiler's or an engine's marks, or else from what happens once in each."""
    profiler, engine, by_hand = (_marked(trace, pattern) for pattern in STEP_MARKS)
    if engine and (not profiler or engine.count >= profiler.count):
        return engine
    marks = profiler or by_hand
    return replace(marks, kinds={}) if marks else _repeats(trace)


def _marked(trace: Trace, pattern: re.Pattern[str]) -> Marks | None:
    host = trace.host
    rows = np.flatnonzero(trace.name_matches(pattern)[host.name])
    if not len(rows := rows[(host.kind[rows] <= ANNOTATION) & (host.end[rows] > host.start[rows])]):
        return None
    thread = int(np.bincount(host.thread[rows]).argmax())
    rows = rows[host.thread[rows] == thread]
    middle = (host.start[rows] + host.end[rows]) / 2
    rows = rows[np.append(True, middle[1:] >= np.maximum.accumulate(host.end[rows])[:-1])]  # the outermost
    lengths = host.end[rows] - host.start[rows]
    if len(rows) > 1 and lengths[-1] < _STUB * lengths[:-1].min():
        rows = rows[:-1]
    kinds = Counter(clean_name(_SERIAL.sub("", trace.names[name])) for name in host.name[rows].tolist())
    edges = np.append(host.start[rows], host.end[rows[-1]])
    return Marks(edges, len(rows), thread, dict(kinds.most_common(MOST_KINDS)))


def _repeats(trace: Trace) -> Marks | None:
    host = trace.host
    for mark in _ONCE_A_STEP:
        rows = np.flatnonzero((host.kind <= ANNOTATION) & trace.name_contains(mark)[host.name])
        if not len(rows):
            continue
        thread = int(host.thread[rows[0]])
        ends = np.sort(
            host.end[rows[(host.name[rows] == host.name[rows[0]]) & (host.thread[rows] == thread)]]
        )
        if ends[-1] > ends[0]:
            return Marks(ends, len(ends), thread, {})
    return None


def time_steps(trace: Trace, warm_up_at: Column, warm_up_us: Column) -> Steps:
    """Count and time the steps. A GPU lost `warm_up_us` to warm-up at each moment of `warm_up_at`."""
    recording, capture, marks = trace.recording, trace.metadata.capture, step_marks(trace)
    if recording.captured:  # its window is what is judged, and it has no warm-up of the profiler's
        lengths = np.diff(marks.edges) if marks else np.zeros(0)
        if capture and capture.steps:
            return Steps(capture.steps, round_us(recording.window_us / capture.steps), _spread(lengths))
        if not marks:
            return Steps()
        return Steps(
            round(recording.window_us / float(lengths.mean()), 3), round_us(lengths.mean()), _spread(lengths)
        )
    if not marks:
        return Steps()
    done, launched = _gpu_progress(trace, marks)
    ends = np.maximum(marks.edges, done)
    if len(ends) > 3 and _last_is_cut_or_padded(ends, done, launched):
        ends = ends[:-1]
    lengths = np.diff(ends)
    lost = np.histogram(warm_up_at, ends, weights=warm_up_us)[0]
    cold = lost > WARM_UP_SHARE * lengths
    if len(lengths) > 2 and len(marks.kinds) < 2:  # an engine's steps differ by their batches
        cold[0] |= lengths[0] > WARM_UP_LENGTH * lengths[1:].max()
    first, last = _longest_run(~cold)
    if first == 0 and last > 2:  # no earlier step says when the first began on the GPU
        first = 1
    timed = lengths[first:last]
    if timed.sum() < 1e-3 * len(timed):
        return Steps()
    stretch = float(ends[first]), float(ends[last])
    return Steps(
        marks.count,
        round_us(timed.mean()),
        _spread(timed),
        len(timed),
        0 if cold.all() else int(cold.sum()),
        stretch,
    )


def _spread(lengths: Column) -> float | None:
    return round_us(lengths.std(ddof=1)) if len(lengths) > 1 else None


def _longest_run(wanted: Column) -> tuple[int, int]:
    """The latest of the longest runs of wanted steps, or all steps if none is."""
    turns = np.flatnonzero(np.diff(np.concatenate(([False], wanted, [False])))).reshape(-1, 2).tolist()
    first, last = max(reversed(turns), key=lambda run: run[1] - run[0], default=(0, len(wanted)))
    return first, last


def _last_is_cut_or_padded(ends: Column, done: Column, launched: Column) -> bool:
    """The profiler may stop before the last step's work has run, or do its own work inside that step."""
    work, tails = np.diff(launched), (ends - np.maximum(done, ends[0]))[1:]
    if not work.any():
        return False
    slack = _ODD_TAIL * np.diff(ends)[:-1].mean()
    return (
        work[-1] < 0.9 * work[:-1].min()
        or not tails[:-1].min() - slack <= tails[-1] <= tails[:-1].max() + slack
    )


def _gpu_progress(trace: Trace, marks: Marks) -> tuple[Column, Column]:
    """For each edge, when the work launched before it ended, and how many events that is."""
    done, launched = np.full(len(marks.edges), -np.inf), np.zeros(len(marks.edges))
    process = trace.thread_keys[marks.thread][0]
    foreign = np.array([key[0] != process for key in trace.thread_keys])
    for events in trace.gpus.values():
        if len(launches := events.launch[events.launch >= 0]) and foreign[trace.host.thread[launches]].all():
            continue
        step = marks.edges.searchsorted(_launch_times(trace, events, marks.edges[-1]), "right")
        inside = step < len(done)
        np.maximum.at(done, step[inside], events.end[inside])
        launched += np.bincount(step[inside], minlength=len(done))
    return np.maximum.accumulate(done), np.cumsum(launched)


def _launch_times(trace: Trace, events: GpuEvents, last_edge: float) -> Column:
    """A stream runs in order, so work whose launch is missing goes with the work before it."""
    order = np.argsort(events.stream, kind="stable")
    stream, launch = events.stream[order], events.launch[order]
    known = np.maximum.accumulate(np.where(launch >= 0, np.arange(len(order)), -1))
    times = values_at(trace.host.start, values_at(launch, known, -1), -np.inf)
    times[values_at(stream, known, np.nan) != stream] = -np.inf  # queued before the recording began
    number = np.cumsum(np.append(False, stream[1:] != stream[:-1]))
    unlinked = np.bincount(number, launch >= 0)[number] == 0
    times[unlinked] = events.start[order][unlinked].clip(max=np.nextafter(last_edge, -np.inf))
    found = np.empty(len(order))
    found[order] = times
    return found
