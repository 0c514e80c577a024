"""GPUs that the kubelet has given to pods, from its device checkpoint."""

import os
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from ...procfs import read_bytes
from ..claims import Place
from ..host import Host

CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"


class _Entry(Struct):
    pod: str = field(name="PodUID")
    # By NUMA node since Kubernetes 1.20.
    devices: dict[str, list[str] | None] | list[str] | None = field(name="DeviceIDs", default=None)


class _Data(Struct):
    entries: list[_Entry] | None = field(name="PodDeviceEntries", default=None)


class _Checkpoint(Struct, rename="pascal"):
    data: _Data


class Kubelet:
    """Reads the checkpoint whenever it changes. `problem` says why it could not."""

    def __init__(self, host: Host) -> None:
        self.problem = ""
        self._host = host
        self._path = str(host.path(CHECKPOINT))
        self._version: tuple[int, int, int] | None = None
        self._pods: dict[str, set[str]] = {}

    def allocations(self) -> dict[str, set[str]]:
        """Return each pod's device names, by UID. Ended pods stay until the kubelet next needs a device."""
        try:
            status = os.stat(self._path)
            version = (status.st_ino, status.st_mtime_ns, status.st_size)
            if version != self._version:
                self._pods = _parse(read_bytes(self._path, limit=64 << 20))
                self._version, self.problem = version, ""
        except FileNotFoundError:
            self._pods, self._version, self.problem = {}, None, ""
        except (OSError, ValueError) as error:
            self.problem = (
                f"cannot read {self._path} ({error}), so pods' idle GPUs may go uncharged: run as root"
            )
        return self._pods

    def pod_by_cgroup(self, uid: str) -> Place | None:
        """Find a pod by its cgroup folder, for when its processes cannot be seen."""
        for hierarchy in ("", "/memory"):
            for path in _pod_cgroups(uid):
                if os.path.isdir(f"{self._host.root}/sys/fs/cgroup{hierarchy}{path}"):
                    return Place("kubernetes", uid, path)
        return None


def _parse(data: bytes) -> dict[str, set[str]]:
    pods: dict[str, set[str]] = {}
    for entry in msgspec.json.decode(data, type=_Checkpoint).data.entries or ():
        groups = entry.devices.values() if isinstance(entry.devices, dict) else [entry.devices]
        # Sites rename the resource, so a GPU is known by its id.
        if gpus := {
            name for group in groups for name in group or () if name.startswith(("GPU-", "MIG-", "nvidia"))
        }:
            pods.setdefault(entry.pod, set()).update(gpus)
    return pods


def _pod_cgroups(uid: str) -> Iterator[str]:
    escaped = uid.replace("-", "_")
    yield f"/kubepods/pod{uid}"
    yield f"/kubepods.slice/kubepods-pod{escaped}.slice"
    for quality in ("burstable", "besteffort"):
        yield f"/kubepods/{quality}/pod{uid}"
        yield f"/kubepods.slice/kubepods-{quality}.slice/kubepods-{quality}-pod{escaped}.slice"
