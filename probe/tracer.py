"""Answers the daemon's trace requests. Each trace has a connection of its own.

probe: capture {id}     daemon: the order      probe: refused {reason, remedy}
                                               or stopping, trace {sizes}, the annotations, Kineto's file
"""

from __future__ import annotations

import _thread
import json
import os
import re
import socket
import struct
import sys
from contextlib import ExitStack, suppress
from typing import IO, Any

from . import wire
from .guards import Guards, Refusal
from .link import shared_link
from .readiness import Readiness

SEND_TIMEOUT_S = 30
EXIT_WAIT_S = 3.0


def attach(torch: Any) -> None:
    """Make this process traceable, if it is not already."""
    link = shared_link()
    if link.tracer is None:
        link.tracer = Tracer(torch)
        link.start()
        torch.cuda._lazy_call(link.start)  # for a forked child that goes on to use a GPU


class Tracer:
    """Takes this process's traces, one at a time."""

    def __init__(self, torch: Any) -> None:
        self._guards, self._readiness = Guards(torch), Readiness()
        self._connection: socket.socket | None = None
        self._busy = _thread.allocate_lock()
        os.register_at_fork(after_in_child=self._after_fork)

    def greeting(self) -> wire.Message | None:
        """Return the message that offers this process for tracing, or `None` in a data-loader worker."""
        worker = sys.modules.get("torch.utils.data._utils.worker")
        return None if getattr(worker, "_worker_info", None) else {"type": "hello"}

    def capture(self, connection: socket.socket, capture_id: str) -> None:
        """Fetch a capture's order, record it, and send the trace or the reason for refusing."""
        with self._busy, connection, suppress(OSError):
            self._connection = connection
            connection.settimeout(SEND_TIMEOUT_S)
            wire.send(connection, {"type": "capture", "id": capture_id})
            order = wire.receive(connection)
            if order.get("type") != "order":
                return
            try:
                self._record(connection, order)
            except Refusal as refusal:
                wire.send(
                    connection, {"type": "refused", "reason": refusal.args[0], "remedy": refusal.args[1]}
                )
            except Exception as error:
                reason = f"torch's profiler failed: {error!r:.300}"
                wire.send(connection, {"type": "refused", "reason": reason, "remedy": "trace again"})

    def finish(self) -> None:
        """Stop any trace at exit, and give it a moment to leave. Exiting while recording means SIGSEGV."""
        self._readiness.exiting.set()
        self._guards.claim(0, "the job exited")
        self._busy.acquire(timeout=EXIT_WAIT_S)

    def _record(self, connection: socket.socket, order: wire.Message) -> None:
        def say_stopping() -> None:
            with suppress(OSError):  # without a daemon too, the export shows which operators are unfinished
                wire.send(connection, {"type": "stopping"})

        self._readiness.wait(order.get("start_at", 0))
        with ExitStack() as afterwards:
            with self._guards.exclusive():
                from .recording import Recording  # most jobs are never traced

                recording = Recording(self._guards, order)
                self._readiness.unfinished_operators = recording.unfinished_operators
                afterwards.callback(recording.free)
                trace = afterwards.enter_context(recording.run(say_stopping))
                summary = recording.summary()
            _send_trace(connection, summary, json.dumps(recording.annotations()).encode(), trace)

    def _after_fork(self) -> None:
        self._busy, self._readiness = _thread.allocate_lock(), Readiness()
        if self._connection:
            self._connection.close()


def _send_trace(
    connection: socket.socket, summary: wire.Message, annotations: bytes, trace: IO[bytes]
) -> None:
    sizes = {"annotation_bytes": len(annotations), "trace_bytes": os.fstat(trace.fileno()).st_size}
    wire.send(connection, {"type": "trace", "base_ns": _base_time_ns(trace), **summary, **sizes})
    # Large blocking sends, because this thread must win the GIL back from the job after each.
    connection.setblocking(True)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", SEND_TIMEOUT_S, 0))
    connection.sendall(annotations, socket.MSG_NOSIGNAL)
    while piece := trace.read(4 << 20):
        connection.sendall(piece, socket.MSG_NOSIGNAL)


def _base_time_ns(trace: IO[bytes]) -> int:
    """Where the file's clock starts. Kineto writes that before or after the events, by version."""
    tail = max(os.fstat(trace.fileno()).st_size - 4096, 0)
    ends = os.pread(trace.fileno(), 4096, tail) + os.pread(trace.fileno(), 4 << 20, 0)
    found = re.search(rb'"baseTimeNanoseconds"\s*:\s*(\d+)', ends)
    return int(found[1]) if found else 0
