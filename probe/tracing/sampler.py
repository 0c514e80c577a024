"""Samples the job's Python stacks during a trace, so that findings can name its code at almost no cost."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from .. import wire
from ..unpatched import thread, time
from .operators import native_ids

SHORTEST_INTERVAL_S = 0.004
SAMPLES_PER_ELAPSED = 200  # a long trace is sampled ever more thinly
REST_PER_WORK = 50  # so that a job with many threads loses at most 2% to it
SWITCH_INTERVAL_S = 0.0005
MAX_DEPTH = 200
MAX_CALLS = 15_000
MAX_NAME = 300
LEAST_LOADER_WAIT_NS = 20_000_000

_HERE = os.path.dirname(os.path.abspath(__file__)) + "/"


class StackSampler:
    """Merges samples into calls, each of which lasts from halfway before its first to halfway after its last."""

    def __init__(self, main_thread: int) -> None:
        self._main_thread = main_thread
        self._calls: list[list[Any]] = []  # code, thread, start, end and depth
        self._open: dict[int, list[list[Any]]] = {}  # by thread, outermost first
        self._first_ns = self._last_ns = self._loader_wait_ns = 0

    @property
    def waits_for_loader(self) -> bool:
        """Whether the job has so far spent a good part of the time waiting for a DataLoader's workers."""
        least_ns = (self._last_ns - self._first_ns) * wire.LOADER_WAIT_SHARE
        return self._loader_wait_ns >= max(least_ns, LEAST_LOADER_WAIT_NS)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Shorten the wait for the GIL meanwhile.

        Or else Python code that runs for under 5 ms would never be seen, but only the operator after it.
        """
        usual = sys.getswitchinterval()
        sys.setswitchinterval(min(usual, SWITCH_INTERVAL_S))
        ours = sys.getswitchinterval()
        try:
            yield
        finally:
            if ours == sys.getswitchinterval() != usual:
                sys.setswitchinterval(usual + 1e-7)  # which is rounded down to microseconds

    def sample(self) -> float:
        """Take one sample of every thread, and return the seconds to wait before the next."""
        began = time.thread_time()
        stacks = {ident: _codes(top) for ident, top in _tops().items()}
        now = time.time_ns()
        if not self._first_ns:
            self._first_ns = self._last_ns = now
        if any(wire.is_loader_wait(code.co_filename, code.co_name) for s in stacks.values() for code in s):
            self._loader_wait_ns += now - self._last_ns
        tasks = native_ids(self._main_thread)
        seen = {tasks[ident]: codes for ident, codes in stacks.items() if tasks.get(ident)}
        for task in seen.keys() | self._open.keys():
            self._follow(task, seen.get(task, []), (self._last_ns + now) // 2)
        self._last_ns = now
        thinned = (now - self._first_ns) / 1e9 / SAMPLES_PER_ELAPSED
        return max(SHORTEST_INTERVAL_S, thinned, (time.thread_time() - began) * REST_PER_WORK)

    def calls(self) -> list[list[Any]]:
        """List the calls as (name, thread, start, end, depth), callers first, named as torch names them."""
        return [
            [_name(code), task, start, end or self._last_ns, depth]
            for code, task, start, end, depth in self._calls
        ]

    def _follow(self, task: int, codes: list[CodeType], at_ns: int) -> None:
        calls, same = self._open.setdefault(task, []), 0
        while same < min(len(calls), len(codes)) and calls[same][0] is codes[same]:
            same += 1
        while len(calls) > same:
            calls.pop()[3] = at_ns
        if len(self._calls) < MAX_CALLS:
            calls += [[codes[depth], task, at_ns, None, depth] for depth in range(same, len(codes))]
            self._calls += calls[same:]


def _tops() -> dict[int, FrameType]:
    tops = sys._current_frames()
    del tops[thread.get_ident()]  # this frame would hold itself, and with it all the others
    return tops


def _codes(frame: FrameType | None) -> list[CodeType]:
    """List a stack's functions, outermost first, without the probe's hooks."""
    codes = []
    while frame and len(codes) < MAX_DEPTH:
        if not frame.f_code.co_filename.startswith(_HERE):
            codes.append(frame.f_code)
        frame = frame.f_back
    return codes[::-1]


def _name(code: CodeType) -> str:
    name = f"{code.co_filename}({code.co_firstlineno}): {getattr(code, 'co_qualname', code.co_name)}"
    return name.encode(errors="replace")[-MAX_NAME:].decode(errors="ignore")
