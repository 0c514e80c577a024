"""Keeps operators that are still running from writing to a recording that torch has freed.

An operator notes its end in the recording that saw it begin, if any trace is on at that moment.
So one that outlives its trace must have returned before the next begins.
"""

from __future__ import annotations

import ctypes
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType

from ..descriptors import TASKS, File, read_text
from ..unpatched import posix, thread, time

ENOUGH_CPU_NS = 1_000_000  # noting an operator's start takes about a microsecond
LONGEST_DRAIN_S = 0.5
LOOK_EVERY_S = 0.002

Check = Callable[[], bool]

# The files through which Python enters an operator that may itself run Python.
_GATEWAYS = (
    "/torch/autograd/function.py",
    "/torch/autograd/graph.py",
    "/torch/_ops.py",
    "/torch/_dynamo/eval_frame.py",
    "/torch/_inductor/output_code.py",
)
_UNFINISHED = b'"finished": false'
_PIECE_BYTES = 8 << 20
_LONGEST_EVENT_BYTES = 1 << 20
_semaphore: list[ctypes.Array[ctypes.c_char]] = []  # kept until the main thread has posted it


def _let_threads_run() -> set[int]:
    """Wait until no thread can still be noting an operator's start, and return those that are busy."""
    deadline, busy = time.monotonic() + LONGEST_DRAIN_S, set()
    for task in set(map(int, posix.listdir(TASKS))) - {thread.get_native_id()}:
        with suppress(OSError):  # it has ended
            enough = _cpu_ns(task) + ENOUGH_CPU_NS
            while time.monotonic() < deadline and _is_busy(task):
                if _cpu_ns(task) >= enough:
                    busy.add(task)
                    break
                time.sleep(LOOK_EVERY_S)
    return busy


def _cpu_ns(task: int) -> int:
    return time.clock_gettime_ns(~task << 3 | 6)  # Linux's clock id for one thread's CPU time


def _is_busy(task: int) -> bool:
    return read_text(f"{TASKS}/{task}/stat").rpartition(") ")[2][:1] in ("R", "D")


def native_ids(main_thread: int) -> dict[int, int]:
    """Map Python's ids of the job's threads to the kernel's, which the trace uses."""
    # Not `enumerate()`, whose lock may be a green one.
    listed = {
        ident: getattr(each, "native_id", 0) for ident, each in vars(threading)["_active"].copy().items()
    }
    return listed | {main_thread: posix.getpid()}  # gevent lists that one under its greenlet's id


def unfinished_threads(trace: File) -> set[int]:
    """Find the threads that are still in an operator where Kineto's file ends."""
    threads = set()
    for start in range(0, trace.size, _PIECE_BYTES):
        text, at = trace.read(start - _LONGEST_EVENT_BYTES, _PIECE_BYTES + _LONGEST_EVENT_BYTES), 0
        while (at := text.find(_UNFINISHED, at + 1)) > 0:
            event = text[max(text.rfind(b'"ph"', 0, at), 0) : at]
            # The probe has ended the annotations itself.
            if found := re.search(rb'"cpu_op".*?"tid": *(\d+)', event, re.DOTALL):
                threads.add(int(found[1]))
    return threads


class ThreadPositions:
    """Notes where each thread is once collection is off, to tell later whether it has left there."""

    def __init__(self, main_thread: int) -> None:
        self._busy = _let_threads_run()
        self._by_thread: dict[int | None, Check] = {}
        self._gateways: list[Check] = []
        tasks = native_ids(main_thread)
        tops = sys._current_frames()
        del tops[thread.get_ident()]  # this frame would hold itself, and with it all the others
        for ident, top in tops.items():
            if gateways := [frame for frame in _stack(top) if frame.f_code.co_filename.endswith(_GATEWAYS)]:
                self._gateways.append(check := _returned(ident, gateways[-1]))
            elif ident == main_thread:
                check = _ran_python()
            elif ident in tasks:
                check = _moved(ident, top)
            else:
                continue
            self._by_thread[tasks.get(ident)] = check

    def checks_for(self, threads: set[int]) -> list[Check]:
        """Return checks that all pass once these threads have left their operators."""
        # A thread of torch's own, such as autograd's for a GPU, works for one that waits in a gateway.
        others = self._gateways if threads - self._by_thread.keys() else []
        return [check for task, check in self._by_thread.items() if task in threads] + others

    def likely_checks(self) -> list[Check]:
        """Return checks for the threads that were probably in an operator, for when no file says which."""
        return self.checks_for(self._busy) + self._gateways


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _returned(ident: int, frame: FrameType) -> Check:
    """Make a check of whether a frame has returned.

    Holding the frame would keep its tensors alive, so the frame holds a token, which goes when it does.
    """
    if frame.f_trace:  # a debugger's
        address = id(frame)
        return lambda: address not in map(id, _stack(sys._current_frames().get(ident)))
    frame.f_trace = lambda *_: None
    token = weakref.ref(frame.f_trace)
    return lambda: token() is None


def _ran_python() -> Check:
    """Make a check of whether the main thread has run Python since.

    The main thread runs pending calls between two bytecodes. This one is C, so no signal is lost in it.
    """
    if not _semaphore or any(_semaphore[0].raw):  # one call at a time, since Python has room for few
        _semaphore[:] = [ctypes.create_string_buffer(64)]
        ctypes.pythonapi["Py_AddPendingCall"](ctypes.CDLL(None).sem_post, _semaphore[0])
    semaphore = _semaphore[0]
    return lambda: any(semaphore.raw)


def _moved(ident: int, top: FrameType) -> Check:
    def place(frame: FrameType | None) -> tuple[int, int] | None:
        return frame and (id(frame.f_code), frame.f_lasti)

    before, returned = place(top), _returned(ident, top)
    return lambda: returned() or place(sys._current_frames().get(ident)) != before
