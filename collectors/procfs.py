"""Small readers of `/proc` under the host root. A process that is gone or hidden reads as empty."""

import os
from collections.abc import Container
from pathlib import Path

from msgspec import Struct

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")  # the unit of the times in `stat`
_CHUNK = 16384
MAX_BYTES = 4 << 20  # above the kernel's usual limit on arguments plus environment


def read_bytes(path: str | Path, limit: int = MAX_BYTES) -> bytes:
    """Read about the first `limit` bytes, or none if the file cannot be read. Cheaper than `open`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        data = os.read(descriptor, _CHUNK)
        while len(data) < limit and (more := os.read(descriptor, max(_CHUNK, len(data)))):
            data += more
        return data
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def read_text(path: str | Path, limit: int = MAX_BYTES) -> str:
    """Read a file as `read_bytes` does, and decode it."""
    return read_bytes(path, limit).decode(errors="replace")


def list_folder(path: str | Path) -> list[str]:
    """List a folder's names, or none if it cannot be read."""
    try:
        return os.listdir(path)
    except OSError:
        return []


class Stat(Struct, frozen=True, gc=False):
    """The fields of `/proc/PID/stat` that tell one process from another."""

    comm: str
    exited: bool  # a zombie with no thread left
    parent: int
    start: int  # clock ticks after boot; with the pid, it names one process for ever
    image: int  # changes on exec; 0 without the right to trace the process


class Procfs:
    """Reads the processes of the host at `host_root`.

    `environ`, `cmdline` and `link` can hang on a stuck process: keep them off the sampling thread.
    """

    def __init__(self, host_root: Path) -> None:
        self.path = str(host_root / "proc")

    def pids(self) -> list[int]:
        """List the running processes."""
        return [int(name) for name in list_folder(self.path) if name.isdecimal()]

    def read(self, pid: int | str, name: str) -> str:
        """Read one of a process's files."""
        return read_text(f"{self.path}/{pid}/{name}")

    def stat(self, pid: int) -> Stat | None:
        """Read a process's `stat`, or return None if it is gone."""
        head, _, tail = self.read(pid, "stat").rpartition(")")
        fields = tail.split()
        try:
            image = int(fields[47]) if len(fields) > 47 else 0
            exited = fields[0] in "ZX" and int(fields[17]) <= 1
            return Stat(head.partition("(")[2], exited, int(fields[1]), int(fields[19]), image)
        except (IndexError, ValueError):
            return self._stat_from_status(pid)

    def _stat_from_status(self, pid: int) -> Stat | None:
        """Make a `Stat` from `status`, for a copy of a host's files, which may hold only some of each process's."""
        status = self.status(pid)
        if not status and not self.read(pid, "cgroup"):
            return None
        parent = status.get("PPid", "")
        name = status.get("Name") or self.read(pid, "comm").strip()
        return Stat(
            name, status.get("State", "").startswith("Z"), int(parent) if parent.isdecimal() else 0, 0, 0
        )

    def status(self, pid: int) -> dict[str, str]:
        """Read a process's `status`, by field."""
        lines = (line.partition(":") for line in self.read(pid, "status").split("\n"))
        return {name: value.strip() for name, _, value in lines if name}

    def uid(self, pid: int) -> int | None:
        """Read the real uid, which a set-uid program does not change."""
        uids = self.status(pid).get("Uid", "").split()
        return int(uids[0]) if uids and uids[0].isdecimal() else None

    def cgroups(self, pid: int | str) -> tuple[str, ...]:
        """Read the process's distinct cgroup paths, over all hierarchies."""
        lines = self.read(pid, "cgroup").split("\n")
        return tuple(dict.fromkeys(line.split(":", 2)[-1] for line in lines if line))

    def cmdline(self, pid: int) -> list[str]:
        """Read a process's arguments."""
        text = self.read(pid, "cmdline").rstrip("\0")
        return text.split("\0") if text else []

    def environ(self, pid: int, allowed: Container[str]) -> dict[str, str] | None:
        """Read the allowed variables, or return None if a process title has overwritten them all."""
        text = self.read(pid, "environ")
        if text and "=" not in text:
            return None
        pairs = (entry.partition("=") for entry in text.split("\0"))
        return {name: value for name, _, value in pairs if value and name in allowed}

    def link(self, pid: int, name: str) -> str:
        """Read where a process's link, such as `exe` or `cwd`, points."""
        try:
            return os.readlink(f"{self.path}/{pid}/{name}").removesuffix(" (deleted)")
        except OSError:
            return ""

    def boot_id(self) -> str:
        """Read the id that the kernel makes at each boot."""
        return read_text(f"{self.path}/sys/kernel/random/boot_id").strip()

    def boot_time(self) -> int:
        """Read when the host booted, in Unix seconds, or 0 if unknown."""
        seconds = read_text(f"{self.path}/stat").partition("\nbtime ")[2].partition("\n")[0]
        return int(seconds) if seconds.isdecimal() else 0
