"""Keeps a job in touch with the daemon, from one background thread that holds no descriptor.

Greetings and reports are posted, each on a connection that ends at once. The daemon asks for a trace by
making a symlink beside its socket, which the thread looks for. It knows that the probe is still there by
the thread's name.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from . import descriptors, wire
from .unpatched import posix, signal, thread

TICK_S = 1.0
LOOKS_PER_TICK = 10  # for a call, while there is a daemon
REPORT_EVERY_TICKS = 3
GREET_EVERY_TICKS = 600  # since a daemon that is flooded drops messages without a word
ANSWER_S = 30
PUBLISHED_PREFIX = ".probe-"

_HERE = os.path.dirname(os.path.abspath(__file__))
_PR_SET_NAME = 15


def report_regularly(reporter: Callable[[], wire.Message | None]) -> None:
    """Send what `reporter()` returns every few seconds and at exit. It needs a "type"; `None` sends nothing.

    The reporter runs only while a daemon listens, and never on two threads at once. Its exceptions are
    dropped. A forked child starts with no reporters, so that nothing is counted twice.
    """
    link = shared_link()
    link.reporters.append(reporter)
    link.start()


def shared_link() -> Link:
    """Return the process's one link, even if the probe is loaded from both the daemon's folder and a package."""
    if "_warpwatch_link" not in sys.__dict__:
        sys.__dict__["_warpwatch_link"] = Link()
    return sys.__dict__["_warpwatch_link"]


def socket_paths() -> list[str]:
    """List where the daemon's socket may be, in the order to try."""
    if named := os.environ.get("WARPWATCH_SOCKET"):
        return [os.path.abspath(os.path.expanduser(named))]
    if os.path.basename(_HERE).startswith(PUBLISHED_PREFIX):
        folders = [os.path.dirname(_HERE)]
    elif home := os.environ.get("WARPWATCH_HOME"):
        folders = [f"{home}/run"]
    else:
        folders = [
            f"{os.environ.get('XDG_STATE_HOME') or '~/.local/state'}/warpwatch/run",
            wire.SYSTEM_FOLDER,
        ]
    return [os.path.abspath(os.path.expanduser(f"{folder}/{wire.SOCKET_NAME}")) for folder in folders]


def is_trusted(uid: int) -> bool:
    """Say whether a daemon that runs as this user may be talked to.

    Root, this user, or the service user, who is known by the folders it owns even in a container.
    """
    folders = filter(None, map(_status, (_HERE, wire.SYSTEM_FOLDER)))
    return uid in (0, posix.geteuid()) or any(uid == folder.st_uid for folder in folders)


class Link:
    """The thread that greets each new daemon, sends it reports and answers its calls."""

    def __init__(self) -> None:
        self.tracer: Any = None  # set once the job has imported torch
        self._paths = socket_paths()
        self._reset()
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        descriptors.Held.close_all()
        self.reporters: list[Callable[[], wire.Message | None]] = []
        self._name = posix.urandom(8).hex()
        self._sockets: list[tuple[str, int, int]] = []  # each one's path, inode and time of change
        self._daemon = ""  # the socket that took the last message
        self._greet_in = self._failures = 0
        self._answered = ""
        self._sending, self._running = thread.allocate_lock(), thread.allocate_lock()
        self._asleep = thread.allocate_lock()  # released at exit
        self._asleep.acquire()
        self._finished = False

    def start(self) -> None:
        """Start the thread, unless it runs already."""
        # Anything but the built-in function would make a greenlet, or is a mock.
        if not isinstance(thread.start_new_thread, type(len)) or not self._running.acquire(blocking=False):
            return
        self._follow_multiprocessing()
        starting = thread.allocate_lock()
        starting.acquire()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            # The thread inherits this mask, so that every signal is the job's from the first instant.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            # A bare thread stays out of threading.enumerate(), whose members some jobs join.
            thread.start_new_thread(self._run, (starting.release,))
        except RuntimeError:  # out of threads, or already exiting
            return
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        starting.acquire(timeout=TICK_S)  # a job that rearranges its descriptors tends to do so next

    def _run(self, on_greeted: Callable[[], None]) -> None:
        with suppress(Exception):
            ctypes.PyDLL(None).prctl(_PR_SET_NAME, wire.THREAD_NAME.encode(), 0, 0, 0)
            self._greet()
        on_greeted()
        ticks = 0
        while not self._finished and (self.reporters or self._is_traceable()):
            ticks += 1
            with suppress(Exception):
                self._listen_for_a_tick()
                self._greet()
                if ticks % REPORT_EVERY_TICKS == 0:
                    self._report()
        self._running.release()

    def _is_traceable(self) -> bool:
        return self.tracer is not None and not _is_loader_worker()

    def _listen_for_a_tick(self) -> None:
        looks = LOOKS_PER_TICK if self._daemon and self.tracer else 1
        for _ in range(looks):
            if self._asleep.acquire(timeout=TICK_S / looks):
                return
            call = f"{self._daemon.rpartition('/')[0]}/{wire.CALL_PREFIX}{self._name}"
            if self._daemon and posix.access(call, os.F_OK, follow_symlinks=False):
                self._answer(posix.readlink(call))

    def _answer(self, capture_id: str) -> None:
        if capture_id != self._answered:
            self._answered = capture_id
            with closing(descriptors.Connection(self._daemon, ANSWER_S)) as connection:
                if is_trusted(wire.credentials(connection)[1]):
                    self.tracer.capture(connection, capture_id)

    def _greet(self) -> None:
        """Greet a daemon that is new. A socket that nobody listens at is tried ever more rarely."""
        self._find_sockets()
        self._greet_in -= 1
        if self._greet_in <= 0 and self._is_traceable() and not self._finished:
            greeted = self._post(wire.encode({"type": "hello", "name": self._name}))
            self._failures = 0 if greeted else self._failures + 1
            self._greet_in = GREET_EVERY_TICKS if greeted else min(self._failures, GREET_EVERY_TICKS)

    def _find_sockets(self) -> None:
        found = [
            (path, status.st_ino, status.st_ctime_ns)
            for path in self._paths
            if (status := _status(path)) and is_trusted(status.st_uid)
        ]
        if found != self._sockets:
            self._sockets, self._greet_in, self._failures = found, 0, 0

    def _post(self, line: bytes) -> bool:
        self._daemon = next((path for path, *_ in self._sockets if descriptors.post(path, line)), "")
        return bool(self._daemon)

    def _report(self) -> None:
        if self.reporters and self._sending.acquire(timeout=TICK_S):
            try:
                for reporter in self.reporters:
                    # Reporting empties the counters, so first see that somebody listens.
                    if self._post(b"") and (line := _line_from(reporter)):
                        self._post(line)
            finally:
                self._sending.release()

    def _finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        with suppress(Exception):
            self._asleep.release()
            if self.tracer:
                self.tracer.finish()
            if self.reporters:
                self._find_sockets()
                self._report()

    def _follow_multiprocessing(self) -> None:
        """Start and finish in the workers of `multiprocessing` too.

        Its children skip `atexit`. Only they get a thread unasked: a bare fork may need to have none.
        """
        if util := sys.modules.get("multiprocessing.util"):
            util.register_after_fork(self, Link._in_new_worker)
            if sys.modules["multiprocessing.process"].parent_process():
                util.Finalize(None, self._finish, exitpriority=-100)

    def _in_new_worker(self) -> None:
        sys.modules["multiprocessing.util"].Finalize(None, self._finish, exitpriority=-100)
        if self._is_traceable():
            self.start()


def _is_loader_worker() -> bool:
    worker, process = map(sys.modules.get, ("torch.utils.data._utils.worker", "multiprocessing.process"))
    target = getattr(getattr(process, "_current_process", None), "_target", None)
    return target is not None and target is getattr(worker, "_worker_loop", None)


def _status(path: str) -> os.stat_result | None:
    try:
        return posix.stat(path)
    except OSError:
        return None


def _line_from(reporter: Callable[[], wire.Message | None]) -> bytes:
    with suppress(Exception):
        if message := reporter():
            return wire.encode(message)
    return b""
