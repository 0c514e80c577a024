"""A private tracefs instance that does not outlive its process, and touches no other tracing."""

import fcntl
import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ...core.errors import Unavailable

PREFIX = "warpwatch-"
NO_RIGHTS = (
    "no right to trace block I/O",
    "install the systemd drop-in deploy/systemd/block-io.conf, or run as root",
)
NOT_MOUNTED = ("tracefs is not mounted", "run `mount -t tracefs nodev /sys/kernel/tracing` on the host")

# Waits for its input to close, which happens however we end, and then removes the instance.
_JANITOR = """trap "" HUP INT TERM; read _
for _ in 1 2 3 4 5; do [ ! -d "$1" ] || rmdir "$1" && break; sleep 1; done"""


def instances_folder(host_root: Path) -> Path:
    """Find the folder in which instances are made, or raise `Unavailable` with what is missing."""
    for mount in ("sys/kernel/tracing", "sys/kernel/debug/tracing"):
        if os.path.isdir(folder := host_root / mount / "instances"):
            if not os.access(folder, os.W_OK, effective_ids=True):
                raise Unavailable(*NO_RIGHTS)
            return folder
    usual = host_root / "sys/kernel/tracing"
    closed = os.path.isdir(usual) and not os.access(usual, os.X_OK, effective_ids=True)
    raise Unavailable(*(NO_RIGHTS if closed else NOT_MOUNTED))


def remove_leftovers(host_root: Path) -> None:
    """Remove instances whose janitor was killed too. The kernel refuses for one that is in use."""
    with suppress(Unavailable, OSError), _locked(folder := instances_folder(host_root)):
        for leftover in folder.glob(f"{PREFIX}*"):
            with suppress(OSError):
                leftover.rmdir()


@contextmanager
def private_instance(host_root: Path) -> Iterator[Path]:
    """Make an instance with tracing off, and remove it on exit. Close its files before leaving."""
    remove_leftovers(host_root)
    instance = instances_folder(host_root) / f"{PREFIX}{secrets.token_hex(6)}"
    with ExitStack() as stack:
        janitor = ["/bin/sh", "-c", _JANITOR, "warpwatch-tracefs", instance]
        quiet = subprocess.DEVNULL
        stack.enter_context(
            subprocess.Popen(
                janitor, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
        )
        with _locked(instance.parent):
            instance.mkdir()
            # While this is open the instance is in use. On closing, the kernel stops it and empties it.
            stack.callback(os.close, os.open(instance / "free_buffer", os.O_WRONLY))
        (instance / "tracing_on").write_text("0")
        (instance / "options/disable_on_free").write_text("1")
        yield instance


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock a folder, so that no daemon sweeps away an instance that another has made but not yet opened."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
