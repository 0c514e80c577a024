"""What the probe and the daemon say to each other: one JSON object a line, over a Unix socket."""

from __future__ import annotations

import json
import math
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .unpatched import time

if TYPE_CHECKING:
    from .descriptors import Connection

VERSION = 1
SOCKET_NAME = "probe.sock"
SYSTEM_FOLDER = "/run/warpwatch"
CALL_PREFIX = ".call-"  # with a probe's name, the symlink that calls on it. It points to the capture's id
THREAD_NAME = "warpwatch-probe"
MAX_MESSAGE_BYTES = 256 * 1024
LONGEST_PATH = 99  # that is sure to fit in a socket's address
LOADER_WAIT_SHARE = 0.05  # of a trace, from which a DataLoader's workers are sampled too

Message = dict[str, Any]

# Bound now, since a job's tests may mock `json.dumps`.
to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_from_json = json.JSONDecoder().decode


def encode(message: Message) -> bytes:
    """Turn a message into its line. Raises `ValueError` if that is too long."""
    line = to_json({**message, "v": VERSION}).encode() + b"\n"
    if len(line) > MAX_MESSAGE_BYTES:
        raise ValueError(f"a message may have {MAX_MESSAGE_BYTES} bytes")
    return line


def send(connection: socket.socket | Connection, message: Message) -> None:
    """Send one message."""
    send_bytes(connection, encode(message))


def send_bytes(connection: socket.socket | Connection, data: bytes) -> None:
    """Send all of `data`, with no SIGPIPE if the other end has gone."""
    connection.sendall(data, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket | Connection) -> Message:
    """Read one message and not a byte more, since a trace may follow it. The timeout is for all of it."""
    line, deadline = b"", time.monotonic() + (connection.gettimeout() or math.inf)
    while not line.endswith(b"\n"):
        if line and time.monotonic() > deadline:
            raise ConnectionError("a message came too slowly")
        waiting = connection.recv(4096, socket.MSG_PEEK)
        if not waiting or len(line) > MAX_MESSAGE_BYTES:
            raise ConnectionError("the connection ended")
        line += connection.recv(waiting.find(b"\n") + 1 or len(waiting))
    return decode(line)


def decode(line: bytes) -> Message:
    """Turn a line into its message. Raises `ValueError` if it is not a JSON object."""
    try:
        message = _from_json(line.decode())
    except RecursionError:
        message = None
    if not isinstance(message, dict):
        raise ValueError("a message must be a JSON object")
    return message


def is_loader_wait(file: str, function: str) -> bool:
    """Say whether this is the function in which a job waits for a DataLoader's workers."""
    return function.rpartition(".")[2] == "_get_data" and file.endswith("/utils/data/dataloader.py")


@contextmanager
def short_address(path: str) -> Iterator[str]:
    """Give the socket a name that fits in the kernel's 108 bytes, however deep its folder is."""
    folder = os.open(os.path.dirname(path) or ".", os.O_PATH)
    try:
        yield (
            path
            if len(os.fsencode(path)) <= LONGEST_PATH
            else f"/proc/self/fd/{folder}/{os.path.basename(path)}"
        )
    finally:
        os.close(folder)


def connect(path: str, timeout: float) -> socket.socket:
    """Connect to the Unix socket at `path`."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        with short_address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def credentials(connection: socket.socket | Connection) -> tuple[int, int]:
    """Return the other end's pid and uid, as the kernel vouches for them in our own namespaces."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid
