"""What the probe and the daemon say to each other: one JSON object a line, over a Unix socket."""

from __future__ import annotations

import json
import math
import os
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

VERSION = 1
SOCKET_NAME = "probe.sock"
SYSTEM_FOLDER = "/run/warpwatch"
MAX_MESSAGE_BYTES = 256 * 1024

Message = dict[str, Any]


def encode(message: Message) -> bytes:
    """Turn a message into its line. Raises `ValueError` if that is too long."""
    line = json.dumps({**message, "v": VERSION}, separators=(",", ":"), allow_nan=False).encode() + b"\n"
    if len(line) > MAX_MESSAGE_BYTES:
        raise ValueError(f"a message may have {MAX_MESSAGE_BYTES} bytes")
    return line


def send(connection: socket.socket, message: Message) -> None:
    """Send one message, with no SIGPIPE if the other end has gone."""
    connection.sendall(encode(message), socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> Message:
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
        message = json.loads(line)
    except RecursionError:
        message = None
    if not isinstance(message, dict):
        raise ValueError("a message must be a JSON object")
    return message


@contextmanager
def short_address(path: str) -> Iterator[str]:
    """Give the socket a name that fits in the kernel's 108 bytes, however deep its folder is."""
    folder = os.open(os.path.dirname(path) or ".", os.O_PATH)
    try:
        yield path if len(os.fsencode(path)) < 100 else f"/proc/self/fd/{folder}/{os.path.basename(path)}"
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


def credentials(connection: socket.socket) -> tuple[int, int]:
    """Return the other end's pid and uid, as the kernel vouches for them in our own namespaces."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid
