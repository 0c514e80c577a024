"""The filesystems that processes have files open on. Touches only /proc, so a hung mount cannot block it."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...core.process.mounts import is_network_type
from ..procfs import list_folder, read_bytes

MAX_DESCRIPTORS = 512

_MOUNT = re.compile(r"^(\d+) \d+ (\d+:\d+) \S+ (\S+) .*? - (\S+) (\S*) (\S*)", re.MULTILINE)
_DESCRIPTOR = re.compile(rb"flags:\s*(\d+)\nmnt_id:\s*(\d+)")


class Mount(NamedTuple):
    """One line of a process's `mountinfo`."""

    number: str  # major:minor
    point: str
    kind: str
    source: str
    options: str

    @property
    def on_network(self) -> bool:
        """Whether its data is on another machine."""
        return is_network_type(self.kind)


class OpenFile(NamedTuple):
    """A file that a process has open, with the mount that it is on."""

    path: str
    mount_id: int
    readable: bool


def mounts(proc: str, pid: int) -> dict[int, Mount]:
    """Read the mounts that a process sees, by id."""
    table = os.fsdecode(read_bytes(f"{proc}/{pid}/mountinfo"))
    return {int(found[0]): Mount(*found[1:]) for found in _MOUNT.findall(table)}


def open_paths(proc: str, pid: int) -> Iterator[tuple[str, str]]:
    """Yield each descriptor that has a path, newest first, since data files come after libraries."""
    for descriptor in list_folder(f"{proc}/{pid}/fd")[: -MAX_DESCRIPTORS - 1 : -1]:
        try:
            path = os.readlink(f"{proc}/{pid}/fd/{descriptor}")
        except OSError:
            continue
        if path.startswith("/"):
            yield descriptor, path


def open_files(proc: str, pid: int) -> Iterator[OpenFile]:
    """Yield the files that a process has open, without devices and the kernel's own."""
    for descriptor, path in open_paths(proc, pid):
        if path.startswith(("/dev/", "/proc/", "/sys/", "/memfd:")):
            continue
        if found := _DESCRIPTOR.search(read_bytes(f"{proc}/{pid}/fdinfo/{descriptor}")):
            yield OpenFile(path, int(found[2]), int(found[1], 8) & os.O_ACCMODE != os.O_WRONLY)
