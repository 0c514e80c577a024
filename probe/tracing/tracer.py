"""Answers the daemon's trace requests. Each trace has a connection of its own.

probe: capture {id}     daemon: the order      probe: refused {reason, remedy}
                                               or perhaps waits_for_loader, then stopping, trace {sizes},
                                               the annotations, the sampled calls and Kineto's file
"""

from __future__ import annotations

import os
import re
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from .. import wire
from ..descriptors import Connection, File
from ..link import shared_link
from ..unpatched import thread
from .guards import EXIT, Guards, Refusal
from .readiness import Readiness

if TYPE_CHECKING:
    from .recording import Recording

EXIT_WAIT_S = 3.0
PIECE_BYTES = 4 << 20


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
        self._guards = Guards(torch)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._busy, self._readiness = thread.allocate_lock(), Readiness(self._guards.main_thread)

    def capture(self, connection: Connection, capture_id: str) -> None:
        """Fetch a capture's order, record it, and send the trace or the reason for refusing."""
        with self._busy, suppress(OSError):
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
        self._readiness.exiting = True
        self._guards.claim(0, EXIT)
        self._busy.acquire(timeout=EXIT_WAIT_S)

    def _record(self, connection: Connection, order: wire.Message) -> None:
        def tell(news: str) -> None:
            with suppress(OSError):  # without a daemon too, the export shows which operators are unfinished
                wire.send(connection, {"type": news})

        self._readiness.wait(order.get("start_at", 0))
        with ExitStack() as afterwards:
            with self._guards.exclusive():
                from .recording import Recording  # most jobs are never traced

                recording = Recording(self._guards, order, tell)
                self._readiness.unfinished_operators = recording.unfinished_operators
                afterwards.callback(recording.free)
                trace = afterwards.enter_context(closing(recording.run()))
                summary = recording.summary()
            _send_trace(connection, summary, recording, trace)


def _send_trace(connection: Connection, summary: wire.Message, recording: Recording, trace: File) -> None:
    annotations, calls = (
        wire.to_json(each).encode() for each in (recording.annotations(), recording.calls())
    )
    sizes = {"annotation_bytes": len(annotations), "call_bytes": len(calls), "trace_bytes": trace.size}
    wire.send(connection, {"type": "trace", "base_ns": _base_time_ns(trace), **summary, **sizes})
    wire.send_bytes(connection, annotations + calls)
    for start in range(0, trace.size, PIECE_BYTES):
        wire.send_bytes(connection, trace.read(start, PIECE_BYTES))


def _base_time_ns(trace: File) -> int:
    """Find where the file's clock starts. Kineto writes that before or after the events, by version."""
    ends = trace.read(trace.size - 4096, 4096) + trace.read(0, PIECE_BYTES)
    found = re.search(rb'"baseTimeNanoseconds"\s*:\s*(\d+)', ends)
    return int(found[1]) if found else 0
