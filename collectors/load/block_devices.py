"""The disks behind the files and devices that a job has open."""

import os
import re
import time
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from ..procfs import list_folder, read_bytes
from .open_files import Mount, mounts, open_files, open_paths

QUEUE_LIMITS = ("max_sectors_kb", "max_hw_sectors_kb", "max_segments", "nr_requests", "logical_block_size")
SCANS = 5  # a loader holds each file only briefly
SCAN_GAP_S = 0.02


class Disk(Struct, frozen=True):
    """A device that takes requests itself: no partition, RAID set or logical volume."""

    name: str
    number: str  # "259,0"; empty for a hidden path to a multipath NVMe namespace
    limits: dict[str, int]


class JobStorage(Struct):
    """The disks and network filesystems that a job has open."""

    disks: list[Disk]
    network_mounts: list[str]  # which block events cannot show


def job_storage(host_root: Path, pids: Collection[int]) -> JobStorage:
    """Find the storage that these processes have open. Takes a tenth of a second."""
    proc = str(host_root / "proc")
    tables = {pid: mounts(proc, pid) for pid in pids}
    used: set[Mount | None] = set()
    raw: set[str] = set()
    for _ in range(SCANS):
        for pid, table in tables.items():
            used |= {table.get(file.mount_id) for file in open_files(proc, pid)}
            raw |= {path for _, path in open_paths(proc, pid) if path.startswith("/dev/")}
        time.sleep(SCAN_GAP_S)
    network = sorted({mount.point for mount in used if mount and mount.on_network})
    folders = {_backing(host_root, mount) for mount in used if mount}
    folders |= {_folder(host_root, path) for path in raw}
    return JobStorage(_disks(host_root, {folder for folder in folders if folder}), network)


def _folder(host_root: Path, device: str) -> Path | None:
    if re.fullmatch(r"\d+:\d+", device):
        folder = host_root / "sys/dev/block" / device
    else:
        name = os.path.basename(os.path.realpath(host_root / "dev" / device.removeprefix("/dev/")))
        folder = host_root / "sys/class/block" / name
    return folder.resolve() if os.path.isfile(folder / "size") else None


def _backing(host_root: Path, mount: Mount) -> Path | None:
    """Find the block device behind a mount.

    Btrfs has a made-up device number, and a container's overlay lies in a folder of the host's.
    """
    if upper := re.search(r"upperdir=([^,]+)", mount.options):
        host = mounts(str(host_root / "proc"), 1).values()
        above = [other for other in host if Path(upper[1]).is_relative_to(other.point)]
        mount = max(reversed(above), key=lambda other: len(other.point), default=mount)
    named = _folder(host_root, mount.source) if mount.source.startswith("/dev/") else None
    return _folder(host_root, mount.number) or named


def _disks(host_root: Path, folders: set[Path]) -> list[Disk]:
    leaves = {leaf for folder in folders for leaf in _beneath(host_root / "sys/class/block", folder)}
    return [
        Disk(
            leaf.name,
            read_bytes(f"{leaf}/dev").decode().strip().replace(":", ","),
            {name: int(value) for name in QUEUE_LIMITS if (value := read_bytes(f"{leaf}/queue/{name}"))},
        )
        for leaf in sorted(leaves)
    ]


def _beneath(devices: Path, folder: Path) -> list[Path]:
    if (folder / "partition").exists():
        folder = folder.parent
    names = list_folder(f"{folder}/slaves")
    if namespace := re.fullmatch(r"(nvme\d+)(n\d+)", folder.name):
        names = [
            name for name in list_folder(str(devices)) if re.fullmatch(r"c\d+".join(namespace.groups()), name)
        ]
    return [leaf for name in names for leaf in _beneath(devices, (devices / name).resolve())] or [folder]
