"""Count the training steps that a trace covers."""

import numpy as np

from .host import STEP_MARK, round_us
from .model import ANNOTATION, Trace

_ONCE_A_STEP = ("Optimizer.step#", "enumerate(DataLoader)")
_STUB = 0.05  # of the usual step: the profiler opens one more just before it stops


def count_steps(trace: Trace) -> tuple[float | None, float | None]:
    """Return the number of steps and their mean length, where the trace can tell."""
    recording, capture = trace.recording, trace.metadata.capture
    if recording.captured and capture and capture.steps:
        return capture.steps, round_us(recording.window_us / capture.steps)
    return _marked_steps(trace) or _repeats(trace) or (None, None)


def _marked_steps(trace: Trace) -> tuple[float, float] | None:
    host = trace.host
    rows = np.flatnonzero(
        (host.kind <= ANNOTATION) & trace.name_contains(STEP_MARK)[host.name] & (host.end > host.start)
    )
    if not len(rows):
        return None
    rows = rows[host.thread[rows] == host.thread[rows[0]]]
    lengths = host.end[rows] - host.start[rows]
    if len(rows) > 1 and lengths[-1] < _STUB * lengths[:-1].min():
        rows, lengths = rows[:-1], lengths[:-1]
    if trace.recording.captured:
        return round(trace.recording.window_us / float(lengths.mean()), 3), round_us(lengths.mean())
    end = max([host.end[rows[-1]], *(events.end.max() for events in trace.gpus.values())])  # the GPU lags
    return len(rows), round_us((end - host.start[rows[0]]) / len(rows))


def _repeats(trace: Trace) -> tuple[float, float] | None:
    host = trace.host
    for mark in _ONCE_A_STEP:
        rows = np.flatnonzero((host.kind <= ANNOTATION) & trace.name_contains(mark)[host.name])
        if not len(rows):
            continue
        ends = host.end[
            rows[(host.name[rows] == host.name[rows[0]]) & (host.thread[rows] == host.thread[rows[0]])]
        ]
        if ends[-1] > ends[0]:
            period = float(ends[-1] - ends[0]) / (len(ends) - 1)
            steps = round(trace.recording.window_us / period, 3) if trace.recording.captured else len(ends)
            return steps, round_us(period)
    return None
