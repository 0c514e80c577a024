"""The job waits for its DataLoader. This needs only stacks, so it also serves a trace without GPU work."""

import numpy as np

from ....core.report import Finding
from ....core.text import clean_name
from ..host import nearest, round_us
from ..model import ANNOTATION, PYTHON, Trace
from ..source import LOADER_FRAME, source_during, worker_threads, workers_source
from ..wording import share, time

LEAST_WAIT = 0.15
THE_LOADER = "the DataLoader"

FIX = (
    "Feed the GPU faster: raise the DataLoader's num_workers, set pin_memory=True and persistent_workers=True, "
    "or move decoding and augmentation to the GPU."
)


def workers_part(trace: Trace) -> tuple[str | None, str, str]:
    """Return the workers' slow function if they were sampled, a sentence about it, and the fix."""
    if not (found := workers_source(trace)):
        return None, "", FIX
    evidence = f" The DataLoader's workers spend {share(found.share)} of their time in {found.frame}."
    return found.frame, evidence, f"Speed up {found.frame}, or do its work ahead of time. {FIX}"


def check(trace: Trace) -> Finding | None:
    """Report a thread that spends much of a recording of stacks inside its DataLoader."""
    host, window = trace.host, trace.recording.window_us
    if (host.kind <= ANNOTATION).any() and not worker_threads(trace).any():
        return None  # a profiler's trace of a CPU job, whose operators tell the story
    inside = (
        trace.name_contains(LOADER_FRAME, "enumerate(DataLoader)")[host.name]
        & ~worker_threads(trace)[host.thread]
    )
    if not (inside.any() and window):
        return None
    rows = np.flatnonzero(inside & (nearest(host, inside) < 0))
    length = host.end[rows].clip(0, window) - host.start[rows].clip(0, window)
    thread = np.bincount(host.thread[rows], length).argmax()
    length *= host.thread[rows] == thread
    own = host.thread == thread
    # Workers are sampled later than the job, which stretches the recording.
    seen = min(window, float(host.end[own].max() - host.start[own].min()))
    if (waited := min(float(length.sum()), seen)) <= LEAST_WAIT * seen:
        return None
    slow, more, fix = workers_part(trace)
    longest = rows[length.argmax()]
    return Finding(
        pattern="cpu_bound",
        evidence=f"The job waited for its DataLoader for {time(waited)} ({share(waited, seen)} of the time).{more}",
        figures={"stalls": float(np.count_nonzero(length)), "stall_us": round_us(waited)},
        blame=THE_LOADER if host.kind[longest] == PYTHON else clean_name(trace.names[host.name[longest]]),
        source=slow or source_during(trace, host.thread[rows], host.start[rows].clip(min=0), length, length),
        start_us=round_us(max(0, host.start[longest])),
        end_us=round_us(min(window, host.end[longest])),
        fix=fix,
        max_saving_us=round_us(waited),
        max_saving_share=round(waited / seen, 6),
        rank=trace.recording.rank,
    )
