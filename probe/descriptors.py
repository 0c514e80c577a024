"""Uses files and sockets without getting in the way of the job, whose table of descriptors the probe shares.

A job may close or take over any number at any time, and may count on getting the lowest free one. So a
descriptor is either opened, used and closed with the GIL held throughout, or it is a `Held` one.
"""

from __future__ import annotations

import _socket
import ctypes
import fcntl
import os
import struct
from collections.abc import Iterator
from itertools import repeat, tee
from typing import Any

from .unpatched import posix
from .wire import LONGEST_PATH, MAX_MESSAGE_BYTES

MAX_TEXT_BYTES = 1 << 16
TASKS = "/proc/self/task"

# Calls through PyDLL keep the GIL. Chained as lazy iterators, they also have no bytecode between them,
# which is where Python would hand it over. Each fails harmlessly if it is given the -1 of an earlier failure.
_libc = ctypes.PyDLL(None)
_SOCKET_KIND = _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK | _socket.SOCK_CLOEXEC
_ADDRESS = struct.Struct("H108s")


def read_text(path: str) -> str:
    """Return a small file of /proc or /sys, or "" if it cannot be read."""
    text = ctypes.create_string_buffer(MAX_TEXT_BYTES)
    reading, closing = tee(_open(path, os.O_RDONLY))
    size, _ = _at_once(_call("read", reading, text, len(text)), _call("close", closing))
    return text[: max(size, 0)].decode(errors="replace")  # pyright: ignore[reportAttributeAccessIssue]


def post(path: str, data: bytes) -> bool:
    """Send `data` to a Unix socket and hang up, without ever waiting. Returns whether all of it went."""
    sizing, connecting, sending, closing = tee(_call("socket", _socket.AF_UNIX, _SOCKET_KIND, 0), 4)
    room = struct.pack("i", MAX_MESSAGE_BYTES)
    sent, *_ = _at_once(
        _call("setsockopt", sizing, _socket.SOL_SOCKET, _socket.SO_SNDBUF, room, len(room)),
        *_connect(connecting, path),
        _call("send", sending, data, len(data), _socket.MSG_NOSIGNAL),
        _call("close", closing),
    )[-2:]
    return sent == len(data)


class Held:
    """A descriptor that a trace needs for a while. It has a high number, and is checked before each use."""

    _all: set[Held] = set()  # noqa: RUF012

    def __init__(self, opening: Iterator[int], *steps: Iterator[int]) -> None:
        """Take the descriptor that `opening` gives, after running `steps`. Raises `OSError` if there is none."""
        moving, closing = tee(opening)
        floor = min(posix.sysconf("SC_OPEN_MAX"), 1024) * 3 // 4
        *_, self._number, _ = _at_once(
            *steps, _call("fcntl", moving, fcntl.F_DUPFD_CLOEXEC, floor), _call("close", closing)
        )
        self._identity = self._identify()
        if not self._identity:
            raise OSError("no descriptor")
        Held._all.add(self)

    @classmethod
    def close_all(cls) -> None:
        for held in list(cls._all):
            held.close()

    def fileno(self) -> int:
        if self._identify() != self._identity:
            raise ConnectionError("the job has closed the probe's descriptor")
        return self._number

    def close(self) -> None:
        Held._all.discard(self)
        if self._identify() == self._identity:
            _libc.close(self._number)
        self._number = -1

    def _identify(self) -> tuple[int, int] | None:
        try:
            status = posix.fstat(self._number)
        except OSError:
            return None
        return status.st_dev, status.st_ino


class File(Held):
    """A file to read."""

    def __init__(self, path: str) -> None:
        super().__init__(_open(path, os.O_RDONLY))
        self.size = posix.fstat(self.fileno()).st_size

    def read(self, start: int, size: int) -> bytes:
        return posix.pread(self.fileno(), size, max(start, 0))


class Connection(Held):
    """A connection to a Unix socket, with as much of a socket's interface as `wire` needs.

    It blocks, since a thread that sends piece by piece must win the GIL back from the job after each.
    """

    def __init__(self, path: str, timeout_s: int) -> None:
        connecting, keeping = tee(_call("socket", _socket.AF_UNIX, _SOCKET_KIND, 0))
        super().__init__(keeping, *_connect(connecting, path))
        self._timeout_s = timeout_s
        _libc.fcntl(self.fileno(), fcntl.F_SETFL, 0)
        limit = struct.pack("ll", timeout_s, 0)
        for option in (_socket.SO_SNDTIMEO, _socket.SO_RCVTIMEO):
            _libc.setsockopt(self.fileno(), _socket.SOL_SOCKET, option, limit, len(limit))
        self._waiting = ctypes.CDLL(None)  # whose calls let the job run

    def gettimeout(self) -> float:
        return self._timeout_s

    def getsockopt(self, level: int, option: int, size: int, /) -> bytes:
        value = ctypes.create_string_buffer(size)
        _checked(_libc.getsockopt(self.fileno(), level, option, value, ctypes.byref(ctypes.c_int(size))))
        return value.raw

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = ctypes.create_string_buffer(size)
        received = _checked(self._waiting.recv(self.fileno(), data, size, flags))
        return data.raw[:received]

    def sendall(self, data: bytes, flags: int, /) -> None:
        while data:
            data = data[_checked(self._waiting.send(self.fileno(), data, len(data), flags)) :]


def _checked(result: int) -> int:
    if result < 0:
        raise ConnectionError("the connection failed")
    return result


def _call(function: str, *arguments: Any) -> Iterator[int]:
    """Prepare a call of libc. An argument that is an iterator stands for an earlier call's result."""
    columns = (each if isinstance(each, Iterator) else repeat(each, 1) for each in arguments)
    return map(getattr(_libc, function), *columns)


def _at_once(*calls: Iterator[int]) -> tuple[int, ...]:
    return next(zip(*calls))


def _open(path: str, flags: int) -> Iterator[int]:
    return _call("open", os.fsencode(path), flags | os.O_CLOEXEC)


def _connect(socket: Iterator[int], path: str) -> list[Iterator[int]]:
    """Prepare the calls that connect, by way of the socket's folder if its path is too long for an address."""
    names, afterwards = iter([os.fsencode(path)]), []
    if len(os.fsencode(path)) > LONGEST_PATH:
        folder, _, name = path.rpartition("/")
        naming, closing = tee(_open(folder, os.O_PATH))
        names = map((b"/proc/self/fd/%d/" + os.fsencode(name).replace(b"%", b"%%")).__mod__, naming)
        afterwards = [_call("close", closing)]
    return [
        _call("connect", socket, map(_ADDRESS.pack, [_socket.AF_UNIX], names), _ADDRESS.size),
        *afterwards,
    ]
