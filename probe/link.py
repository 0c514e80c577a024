"""Keep a job connected to the daemon, from one background thread."""

from __future__ import annotations

import _thread
import atexit
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import wire

TICK_S = 1.0
REPORT_EVERY_S = 3.0
PUBLISHED_PREFIX = ".probe-"

_HERE = os.path.dirname(os.path.abspath(__file__))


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
    folders = [folder for folder in (_HERE, wire.SYSTEM_FOLDER) if os.path.isdir(folder)]
    return uid in (0, os.geteuid(), *(os.stat(folder).st_uid for folder in folders))


class Link:
    """The thread that greets the daemon, sends it reports and takes its trace requests. It redials for ever."""

    def __init__(self) -> None:
        self.tracer: Any = None  # set once the job has imported torch
        self._paths = socket_paths()
        self._reset()
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=self._after_fork)

    def _reset(self) -> None:
        self.reporters: list[Callable[[], wire.Message | None]] = []
        self._connection: socket.socket | None = None
        self._greeting: wire.Message | None = None
        self._sending = _thread.allocate_lock()
        self._running = _thread.allocate_lock()
        self._finished = False

    def start(self) -> None:
        """Start the thread, unless it runs already."""
        if not self._running.acquire(blocking=False):
            return
        self._follow_multiprocessing()
        with suppress(RuntimeError):  # out of threads, or already exiting
            # A bare thread stays out of threading.enumerate(), whose members some jobs join.
            _thread.start_new_thread(self._run, ())

    def dial(self) -> socket.socket:
        """Open a new connection to a trusted daemon, or raise `ConnectionError`."""
        for path in self._paths:
            with suppress(OSError):
                connection = wire.connect(path, TICK_S)
                if is_trusted(wire.credentials(connection)[1]):
                    return connection
                connection.close()
        raise ConnectionError("no daemon")

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # every signal is the job's
        report_at = time.monotonic() + REPORT_EVERY_S
        while not self._finished:
            try:
                if due := time.monotonic() >= report_at:
                    report_at = time.monotonic() + REPORT_EVERY_S
                self._listen(self._speak(report=due))
            except Exception:
                with self._sending:
                    self._hang_up()
                time.sleep(TICK_S)

    def _speak(self, report: bool) -> socket.socket:
        greeting = self.tracer and self.tracer.greeting()
        if not (greeting or self.reporters) or not self._sending.acquire(timeout=TICK_S):
            raise ConnectionError("nothing to say")
        try:
            connection = self._connection = self._connection or self.dial()
            if greeting and greeting != self._greeting:
                wire.send(connection, greeting)
                self._greeting = greeting
            for reporter in self.reporters if report else ():
                connection.sendall(_line_from(reporter), socket.MSG_NOSIGNAL)
            return connection
        finally:
            self._sending.release()

    def _listen(self, connection: socket.socket) -> None:
        try:
            message = wire.receive(connection)
        except socket.timeout:
            return
        if message.get("type") == "trace" and self.tracer:
            self.tracer.capture(self.dial(), message["id"])

    def _hang_up(self) -> None:
        connection, self._connection, self._greeting = self._connection, None, None
        if connection:
            with suppress(OSError):
                connection.close()

    def _finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        with suppress(Exception):
            if self.tracer:
                self.tracer.finish()
            if self.reporters:
                self._speak(report=True)

    def _after_fork(self) -> None:
        self._hang_up()
        self._reset()

    def _follow_multiprocessing(self) -> None:
        """Its children skip `atexit`. Only they get a thread unasked: a bare fork may need to have none."""
        if util := sys.modules.get("multiprocessing.util"):
            util.register_after_fork(self, Link._in_new_worker)
            if sys.modules["multiprocessing.process"].parent_process():
                util.Finalize(None, self._finish, exitpriority=-100)

    def _in_new_worker(self) -> None:
        sys.modules["multiprocessing.util"].Finalize(None, self._finish, exitpriority=-100)
        if self.tracer:
            self.start()


def _line_from(reporter: Callable[[], wire.Message | None]) -> bytes:
    with suppress(Exception):
        if message := reporter():
            return wire.encode(message)
    return b""
