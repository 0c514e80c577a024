"""The probes that have greeted this daemon, each known by the pid that the kernel gave for it."""

import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...collectors.procfs import list_folder, read_text
from ...core.errors import BadInput, NotFound
from ...probe.wire import CALL_PREFIX, THREAD_NAME, Message
from ..local_socket import Peer
from .failure import CaptureFailed, job_ended

ANSWER_S = 10.0


class _Probe:
    """A probe that holds no connection. It is there while its thread is, which an exit or an exec ends."""

    def __init__(self, pid: int, call: Path) -> None:
        self._tasks, self._call = f"/proc/{pid}/task", call
        self._thread = ""

    def is_there(self) -> bool:
        self._thread = self._thread or next(filter(self._is_ours, list_folder(self._tasks)), "")
        return self._is_ours(self._thread)

    @contextmanager
    def calling(self, capture_id: str) -> Iterator[None]:
        self._call.unlink(missing_ok=True)
        self._call.symlink_to(capture_id)
        try:
            yield
        finally:
            self._call.unlink(missing_ok=True)

    def _is_ours(self, thread: str) -> bool:
        return read_text(f"{self._tasks}/{thread}/comm").strip() == THREAD_NAME


class _ConnectedProbe:
    """The probe of release 0.1.0, which jobs keep through an upgrade. It stays connected, and is called there."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    def is_there(self) -> bool:
        return self._peer.connected

    @contextmanager
    def calling(self, capture_id: str) -> Iterator[None]:
        self._peer.send({"type": "trace", "id": capture_id})
        yield


class Probes:
    """Keeps the probes, and calls on one to open a connection for a trace. `folder` is the socket's."""

    def __init__(self, changed: threading.Event, folder: Path) -> None:
        self._changed, self._folder = changed, folder
        self._news = threading.Condition()
        self._probes: dict[int, _Probe | _ConnectedProbe] = {}
        self._invited: dict[tuple[int, str], socket.socket | None] = {}

    def on_hello(self, peer: Peer, message: Message) -> None:
        """Register a probe."""
        name = message.get("name")
        if name is not None and not (isinstance(name, str) and re.fullmatch("[0-9a-f]{16}", name)):
            raise BadInput("a probe's name is 16 hexadecimal digits")
        probe = _Probe(peer.pid, self._folder / f"{CALL_PREFIX}{name}") if name else _ConnectedProbe(peer)
        with self._news:
            if peer.pid:  # 0 is outside our pid namespace
                if peer.pid not in self._probes:
                    self._changed.set()
                self._probes[peer.pid] = probe
                self._news.notify_all()

    def on_capture(self, peer: Peer, message: Message) -> None:
        """Take over the connection that a probe opened in answer to `call`."""
        invitation = (peer.pid, str(message.get("id")))
        with self._news:
            if invitation not in self._invited or self._invited[invitation]:
                raise NotFound("nobody is waiting for that trace")
            self._invited[invitation] = peer.take()
            self._news.notify_all()

    def pids(self) -> set[int]:
        """Return the processes that have a probe."""
        with self._news:
            self._probes = {pid: probe for pid, probe in self._probes.items() if probe.is_there()}
            return set(self._probes)

    def wait_for(self, pid: int, timeout_s: float) -> bool:
        """Wait for a process's probe to greet, and return whether it has."""
        with self._news:
            return self._news.wait_for(lambda: pid in self.pids(), timeout_s)

    def call(self, pid: int) -> socket.socket:
        """Ask a probe to open a connection for one trace."""
        invitation, deadline = (pid, secrets.token_hex(8)), time.monotonic() + ANSWER_S
        with self._news:
            if not (probe := self._probes.get(pid)):
                raise job_ended()
            with probe.calling(invitation[1]):
                self._invited[invitation] = None
                while probe.is_there() and not self._invited[invitation] and time.monotonic() < deadline:
                    self._news.wait(0.1)
            if connection := self._invited.pop(invitation):
                return connection
        if not probe.is_there():
            raise job_ended()
        raise CaptureFailed(
            f"the probe did not answer within {ANSWER_S:g} s, so the job is suspended or stuck holding the GIL",
            f"see where with `py-spy dump --pid {pid}`",
        )
