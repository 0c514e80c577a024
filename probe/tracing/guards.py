"""Keeps our trace from meeting the job's own profiler, CUDA graph capture, forks or exit."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..unpatched import posix, thread

YIELD_WAIT_S = 60.0
OWN_PROFILER = "the job started its own profiler"
EXIT = "the job exited"
GRAPH_CAPTURE = "the job began to capture a CUDA graph"


class Refusal(Exception):
    """Why a trace cannot be taken, and the remedy."""


class Guards:
    """Wraps the job's profilers, graph captures and forks, so that each first ends any trace of ours."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.importer = thread.get_ident()
        self.main_thread = _main_thread()
        self.uses_graphs = False
        self.many_operators = False  # a trace has been cut short for them
        self.detaching: set[str] = set()  # Kineto's threads that have yet to detach CUPTI
        self._leave_quickly: Callable[[], None] | None = None
        self._forked_after_trace = False
        self._claims: dict[int, str] = {}  # what the job is doing now that rules a trace out
        self._reset()
        self._guarded = self._wrap_profilers()
        self._wrap(getattr(torch.cuda, "CUDAGraph", None), "capture_begin", "capture_end", GRAPH_CAPTURE)
        os.register_at_fork(
            before=self._before_fork, after_in_parent=self._release_fork, after_in_child=self._in_child
        )

    def _reset(self) -> None:
        self.interruption = ""
        self._holder: int | None = None
        self._recording = thread.allocate_lock()
        self.wake = thread.allocate_lock()  # released to end the recording thread's sleep
        self.wake.acquire()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold torch's profiler. Whatever conflicts with it in the job waits for this block to end."""
        with self._recording:
            self._holder, self.interruption = thread.get_ident(), ""
            try:
                self._refuse_if_unsafe()
                self._leave_quickly = self._leave_quickly or _quick_exit()
                yield
            finally:
                self._holder = None

    def claim(self, key: int, activity: str) -> None:
        """End our trace, if there is one, and allow no other until `key` is released."""
        self._claims[key] = self.interruption = activity
        self.wake_recorder()
        if self._recording.acquire(timeout=YIELD_WAIT_S):
            self._recording.release()

    def wake_recorder(self) -> None:
        """End the recording thread's sleep, so that it looks at once whether to stop."""
        with suppress(RuntimeError):
            self.wake.release()

    def is_claimed_for(self, activity: str) -> bool:
        return activity in list(self._claims.values())

    def _refuse_if_unsafe(self) -> None:
        if not self._guarded:
            raise Refusal(
                f"torch {self.torch.__version__} lacks the hook that keeps two profilers apart",
                "upgrade warpwatch, or record with torch.profiler and run `warpwatch traces upload`",
            )
        for activity in list(self._claims.values()):
            raise Refusal(activity, "trace again when that is over")
        if getattr(self.torch.autograd.profiler, "_is_profiler_enabled", False):
            raise Refusal(OWN_PROFILER, "trace again when that is over")
        for name in ("KINETO_USE_DAEMON", "CUDA_INJECTION64_PATH"):
            if os.environ.get(name):
                raise Refusal(
                    f"another tool profiles this job through {name}", f"start the job without {name}"
                )
        if self._forked_after_trace:
            raise Refusal(
                "this process was forked from one that had been traced, so its profiler is unusable",
                "trace the parent, or start workers with the spawn method",
            )

    def _wrap_profilers(self) -> bool:
        autograd = self.torch.autograd
        legacy = getattr(getattr(autograd, "profiler_legacy", None), "profile", None)
        for other in (
            legacy,
            *(getattr(autograd.profiler, name, None) for name in ("emit_nvtx", "emit_itt")),
        ):
            self._wrap(other, "__enter__", "__exit__", OWN_PROFILER)
        return self._wrap(autograd.profiler.profile, "_prepare_trace", "__exit__", OWN_PROFILER)

    def _wrap(self, owner: Any, opening: str, closing: str, activity: str) -> bool:
        if not (hasattr(owner, opening) and hasattr(owner, closing)):
            return False
        begin, end = getattr(owner, opening), getattr(owner, closing)

        @functools.wraps(begin)
        def guarded_begin(instance: Any, *arguments: Any, **options: Any) -> Any:
            if thread.get_ident() != self._holder and getattr(instance, "enabled", True):
                self.uses_graphs |= activity == GRAPH_CAPTURE
                self.claim(id(instance), activity)
            try:
                return begin(instance, *arguments, **options)
            except BaseException:
                self._claims.pop(id(instance), None)
                raise

        @functools.wraps(end)
        def guarded_end(instance: Any, *arguments: Any, **options: Any) -> Any:
            try:
                return end(instance, *arguments, **options)
            finally:
                self._claims.pop(id(instance), None)

        setattr(owner, opening, guarded_begin)
        setattr(owner, closing, guarded_end)
        return True

    def _before_fork(self) -> None:
        """End any trace. A child forked during a trace would record for ever, into memory that nobody empties."""
        self.claim(thread.get_ident(), "the job forked")

    def _release_fork(self) -> None:
        self._claims.pop(thread.get_ident(), None)

    def _in_child(self) -> None:
        self._release_fork()
        self._reset()
        self.main_thread = thread.get_ident()
        if self._leave_quickly:
            self._forked_after_trace = True
            self._leave_quickly()


def _main_thread() -> int:
    """Give the main thread's id. Under gevent, `threading` has a greenlet's id for it."""
    if thread.get_native_id() == posix.getpid():
        return thread.get_ident()
    return threading.main_thread().ident or 0


def _quick_exit() -> Callable[[], None]:
    """Make a function that has exit skip Kineto's C++ teardown, where a forked child hangs after any profile."""
    libc = ctypes.CDLL(None)
    on_exit, at_exit, leave, flush = (libc[name] for name in ("on_exit", "__cxa_atexit", "_exit", "fflush"))

    def arrange() -> None:
        on_exit(leave, None)  # called with the exit code
        at_exit(flush, None, None)  # registered last, so it runs first

    return arrange
