"""The daemon's Unix socket. Any local user may connect, so each is known by its credentials and bounded."""

import logging
import os
import resource
import selectors
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from ..core import errors
from ..core.errors import BadInput, Unavailable, WarpwatchError
from ..core.process.home import try_lock
from ..core.process.rate import RateLimit
from ..probe import wire
from ..probe.wire import Message

log = logging.getLogger(__name__)

MAX_CONNECTIONS_PER_USER = 256
MESSAGES_PER_S = 200  # per user; a new connection counts as a message, and so does each 4 KiB
BYTES_PER_MESSAGE = 4096
BURST_S = 10
MAX_UNFINISHED_BYTES = 4 * wire.MAX_MESSAGE_BYTES  # per user
MAX_ERROR_LENGTH = 1000
REFUSAL_PAUSE_S = 0.002


class Peer:
    """The other end of a connection. `pid` and `uid` come from the kernel, not from what it says."""

    def __init__(self, connection: socket.socket) -> None:
        self.pid, self.uid = wire.credentials(connection)
        self.connection = connection
        self.connected = True
        self.taken = False
        self.unfinished = b""

    def send(self, message: Message) -> bool:
        """Send a message without blocking. Returns False if the peer misses it, because it does not read."""
        try:
            wire.send(self.connection, message)
        except OSError:
            return False
        return True

    def take(self) -> socket.socket:
        """Hand the connection to the caller. The server then forgets it."""
        self.taken = True
        return self.connection.dup()


# Runs on the socket's thread, so it must be quick. Its result or its WarpwatchError is the reply.
Handler = Callable[[Peer, Message], Message | None]


def request(path: Path, message: Message, timeout: float = 10.0) -> Message:
    """Send one message to this host's daemon and return its reply, or raise the handler's error."""
    try:
        with wire.connect(str(path), timeout) as connection:
            wire.send(connection, message)
            reply = wire.receive(connection)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Unavailable(
            f"no daemon answers at {path} ({reason})", "start one, or set WARPWATCH_SOCKET"
        ) from error
    del reply["v"]
    if reply.get("type") == "error":
        kinds = {kind.__name__: kind for kind in errors.HTTP_STATUS}
        kind = kinds.get(reply["kind"], WarpwatchError)
        raise kind(reply.get("reason", reply["error"]), reply.get("remedy", ""))  # 0.1.0 sends only "error"
    return reply


class LocalSocket:
    """Serves from its own thread until `close()`. `handlers` maps a message's "type" to its handler."""

    def __init__(self, path: Path, handlers: Mapping[str, Handler]) -> None:
        self._path, self._handlers = path, handlers
        self._lock_file, self._listener = _listen(path)
        self._peers: set[Peer] = set()
        self._connections: Counter[int] = Counter()
        self._unfinished: Counter[int] = Counter()
        self._rate = RateLimit(MESSAGES_PER_S, MESSAGES_PER_S * BURST_S)
        self._max_connections = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4, 4096)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="socket", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Hang up on every peer, and remove the socket. The folder stays, since containers may have it mounted."""
        if self._closing:
            return
        self._closing = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for peer in list(self._peers):
            self._drop(peer)
        self._path.unlink(missing_ok=True)
        self._selector.close()
        self._listener.close()
        os.close(self._lock_file)

    def _serve(self) -> None:
        while not self._closing:
            for key, _ in self._selector.select():
                if not (self._read(key.data) if key.data else self._accept()):
                    time.sleep(REFUSAL_PAUSE_S)  # a flood must leave the GIL to the sampler

    def _accept(self) -> bool:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return False
        peer = Peer(connection)
        crowded = len(self._peers) >= self._max_connections and peer.uid not in (0, os.geteuid())
        if (
            crowded
            or self._connections[peer.uid] >= MAX_CONNECTIONS_PER_USER
            or not self._rate.spend(peer.uid)
        ):
            connection.close()
            return False
        connection.setblocking(False)
        self._peers.add(peer)
        self._connections[peer.uid] += 1
        self._selector.register(connection, selectors.EVENT_READ, peer)
        return True

    def _read(self, peer: Peer) -> bool:
        """Handle what a peer has sent. Return False if it was dropped for breaking a limit."""
        data = b""
        with suppress(OSError):
            data = peer.connection.recv(65536)
        *lines, rest = (peer.unfinished + data).split(b"\n")
        self._unfinished[peer.uid] += len(rest) - len(peer.unfinished)
        peer.unfinished = rest
        within_limits = (
            max(map(len, [rest, *lines])) <= wire.MAX_MESSAGE_BYTES
            and self._unfinished[peer.uid] <= MAX_UNFINISHED_BYTES
            and self._rate.spend(peer.uid, len(data) / BYTES_PER_MESSAGE)
            and all(self._rate.spend(peer.uid) and self._answer(peer, line) for line in lines)
        )
        if peer.taken or not (data and within_limits):
            self._drop(peer)
        return within_limits

    def _answer(self, peer: Peer, line: bytes) -> bool:
        try:
            message = wire.decode(line)
            if (reply := self._handler_for(message)(peer, message)) is not None:
                peer.send(reply)
        except WarpwatchError as error:
            peer.send(_error_message(error))
        except Exception:
            log.debug("dropped pid %d for a bad message", peer.pid, exc_info=True)
            return False
        return True

    def _handler_for(self, message: Message) -> Handler:
        if message.get("v") != wire.VERSION:
            raise BadInput(
                f"this daemon reads messages of version {wire.VERSION}", "upgrade warpwatch on this host"
            )
        if message.get("type") not in self._handlers:
            raise BadInput("this daemon does not know that request", "upgrade warpwatch on this host")
        return self._handlers[message["type"]]

    def _drop(self, peer: Peer) -> None:
        peer.connected = False
        self._peers.remove(peer)
        self._connections -= Counter({peer.uid: 1})
        self._unfinished -= Counter({peer.uid: len(peer.unfinished)})
        self._selector.unregister(peer.connection)
        peer.connection.close()


def _error_message(error: WarpwatchError) -> Message:
    texts = {"error": str(error), "reason": error.reason, "remedy": error.remedy}
    return {"type": "error", "kind": type(error).__name__} | {
        name: text[:MAX_ERROR_LENGTH] for name, text in texts.items()
    }


def _listen(path: Path) -> tuple[int, socket.socket]:
    """Take the socket's lock, and listen. The lock tells a live daemon's socket from one that a crash left behind."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        lock_file = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        if not try_lock(lock_file):
            os.close(lock_file)
            raise Unavailable(f"another daemon listens at {path}", "stop it, or set WARPWATCH_SOCKET")
        if path.is_socket():
            path.unlink()
        listener = socket.socket(socket.AF_UNIX)
        with wire.short_address(str(path)) as address:
            listener.bind(address)
        path.chmod(0o666)
    except OSError as error:
        raise Unavailable(
            f"cannot listen at {path} ({error})", "set WARPWATCH_SOCKET to a path of yours"
        ) from error
    listener.listen(128)
    listener.setblocking(False)
    return lock_file, listener
