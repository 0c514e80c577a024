"""The probes that are connected, each known by the pid that the kernel gave for it."""

import secrets
import socket
import threading
import time

from ...core.errors import NotFound
from ...probe.wire import Message
from ..local_socket import Peer
from .failure import CaptureFailed, job_ended

ANSWER_S = 10.0


class Probes:
    """Keeps the connected probes, and calls on one to open a connection for a trace."""

    def __init__(self, changed: threading.Event) -> None:
        self._changed = changed
        self._news = threading.Condition()
        self._peers: dict[int, Peer] = {}
        self._invited: dict[tuple[int, str], socket.socket | None] = {}

    def on_hello(self, peer: Peer, _: Message) -> None:
        """Register a probe that has connected."""
        with self._news:
            if peer.pid and self._peers.get(peer.pid) is not peer:  # 0 is outside our pid namespace
                self._peers[peer.pid] = peer
                self._news.notify_all()
                self._changed.set()

    def on_capture(self, peer: Peer, message: Message) -> None:
        """Take over the connection that a probe opened in answer to `call`."""
        invitation = (peer.pid, str(message.get("id")))
        with self._news:
            if invitation not in self._invited or self._invited[invitation]:
                raise NotFound("nobody is waiting for that trace")
            self._invited[invitation] = peer.take()
            self._news.notify_all()

    def pids(self) -> set[int]:
        """Return the processes whose probes are connected."""
        with self._news:
            self._peers = {pid: peer for pid, peer in self._peers.items() if peer.connected}
            return set(self._peers)

    def wait_for(self, pid: int, timeout_s: float) -> bool:
        """Wait for a process's probe to connect, and return whether it has."""
        with self._news:
            return self._news.wait_for(lambda: pid in self.pids(), timeout_s)

    def call(self, pid: int) -> socket.socket:
        """Ask a probe to open a connection for one trace."""
        invitation, deadline = (pid, secrets.token_hex(8)), time.monotonic() + ANSWER_S
        with self._news:
            if not (peer := self._peers.get(pid)):
                raise job_ended()
            self._invited[invitation] = None
            peer.send({"type": "trace", "id": invitation[1]})
            while peer.connected and not self._invited[invitation] and time.monotonic() < deadline:
                self._news.wait(0.1)
            if connection := self._invited.pop(invitation):
                return connection
        if not peer.connected:
            raise job_ended()
        raise CaptureFailed(
            f"the probe did not answer within {ANSWER_S:g} s, so the job is suspended or stuck holding the GIL",
            f"see where with `py-spy dump --pid {pid}`",
        )
