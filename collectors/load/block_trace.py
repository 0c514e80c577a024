"""Records chosen disks' block events as ftrace text, for a bounded time and up to a bounded size."""

import errno
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from ...core.errors import BadInput, Unavailable
from .block_devices import Disk
from .tracefs import NO_RIGHTS, private_instance

MAX_SECONDS = 600.0
MAX_BYTES = 128 * 2**20
BUFFER_KIB = 32 * 1024  # of kernel memory, shared among the CPUs
LEAST_KIB_PER_CPU = 256
DRAIN_EVERY_S = 0.02

BLOCK_EVENTS = ("block/block_rq_issue", "block/block_rq_complete", "block/block_rq_requeue")
NVME_EVENTS = ("nvme/nvme_setup_cmd", "nvme/nvme_complete_rq")
_FULL = b"# stopped at the size limit\n"


class Recorded(Struct):
    """How a recording ended."""

    seconds: float
    full: bool  # it stopped at the size limit


def record(
    host_root: Path,
    disks: Sequence[Disk],
    path: Path,
    seconds: float,
    *,
    max_bytes: int = MAX_BYTES,
    stop: threading.Event | None = None,
    on_start: Callable[[], object] = lambda: None,
) -> Recorded:
    """Record the disks' events to `path`, until time is up, the file is full or `stop` is set.

    The file names other users' processes, so only its owner may read it.
    """
    if not disks:
        raise BadInput("there is no disk to trace", "the job has no file open on a local block device")
    if not 0 < seconds <= MAX_SECONDS:
        raise BadInput(f"cannot trace block I/O for {seconds:g} s", f"give up to {MAX_SECONDS:g} s")
    try:
        with private_instance(host_root) as instance, open(path, "wb", opener=_owner_only) as file:
            _configure(instance, disks)
            file.write(_header(disks))
            with open(instance / "trace_pipe", "rb", buffering=0) as pipe:
                os.set_blocking(pipe.fileno(), False)
                (instance / "tracing_on").write_text("1")
                started = time.monotonic()
                on_start()
                copier = _Copier(pipe.fileno(), file, max_bytes - len(_FULL))
                waiter = stop or threading.Event()
                while copier.drain(until=started + seconds, stop=waiter):
                    waiter.wait(DRAIN_EVERY_S)
                (instance / "tracing_on").write_text("0")
                elapsed = time.monotonic() - started
                copier.drain(until=float("inf"), stop=threading.Event())
            file.write(_FULL if copier.full else b"")
            return Recorded(elapsed, copier.full)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) and error.filename != str(path):
            raise Unavailable(*NO_RIGHTS) from error
        raise Unavailable("cannot record block I/O", str(error)) from error


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _configure(instance: Path, disks: Sequence[Disk]) -> None:
    kib = max(LEAST_KIB_PER_CPU, BUFFER_KIB // (os.cpu_count() or 1))
    (instance / "buffer_size_kb").write_text(str(kib))
    (instance / "trace_clock").write_text("mono")  # one clock for all CPUs
    # An instance starts with the options of the top level, where somebody may have changed the format.
    for option in ("nolatency-format", "noraw", "nohex", "nobin", "nofields", "context-info", "record-tgid"):
        with suppress(OSError):  # an older kernel lacks some
            (instance / "trace_options").write_text(option)
    numbers = [disk.number.split(",") for disk in disks if disk.number]
    _enable(instance, BLOCK_EVENTS, [f"dev == {int(major) << 20 | int(minor)}" for major, minor in numbers])
    if (instance / "events/nvme").exists():  # these add the queues, and alone show multipath namespaces
        _enable(
            instance,
            NVME_EVENTS,
            [f'disk == "{disk.name}"' for disk in disks if disk.name.startswith("nvme")],
        )


def _enable(instance: Path, events: Sequence[str], conditions: list[str]) -> None:
    for event in events if conditions else ():
        (instance / "events" / event / "filter").write_text(" || ".join(conditions))
        (instance / "events" / event / "enable").write_text("1")


def _header(disks: Sequence[Disk]) -> bytes:
    lines = ["# warpwatch block trace 1"]
    for disk in disks:
        limits = " ".join(f"{name}={value}" for name, value in disk.limits.items())
        labels = [disk.number, disk.name if disk.name.startswith("nvme") else ""]
        lines += [f"# device {label} {disk.name} {limits}" for label in labels if label]
    return "\n".join([*lines, ""]).encode()


class _Copier:
    def __init__(self, pipe: int, file: BinaryIO, max_bytes: int) -> None:
        self._pipe, self._file, self._room = pipe, file, max_bytes - file.tell()
        self.full = False

    def drain(self, until: float, stop: threading.Event) -> bool:
        """Copy what is there, and say whether to go on."""
        while not (self.full or stop.is_set() or time.monotonic() >= until):
            try:
                text = os.read(self._pipe, 2**16)  # whole lines, a page or two at a time
            except BlockingIOError:
                text = b""
            if not text:
                return True
            self.full = len(text) > self._room
            self._room -= 0 if self.full else self._file.write(text)
        return False
