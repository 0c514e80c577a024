"""Works out from Slurm's configuration which GPU each of a node's numbers can be.

It follows `_merge_gres` in Slurm's interfaces/gres.c and `_merge_system_gres_conf` in gres_gpu.c.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from ....core.hostlist import expand
from ....core.records import Gpu
from ..claims import whole_number
from ..devices import MAX_LISTED
from ..host import Host, HostReader
from .slurm_config import KEEP, Line, SlurmFiles, read_files

_CARD = re.compile(r"nvidia(\d{1,4})$")
_CAPABILITY = re.compile(r"nvidia-cap(\d{1,5})$")
_GPU_COUNT = re.compile(r"(?:^|,)gpu(?::([^:,(]+))??(?::no_consume)?(?::(\d{1,4}))?(?=$|[,(])", re.IGNORECASE)
# libslurm.so.39 is Slurm 23.02, whose seventh update moved MIG instances behind the whole cards.
_OLD_LIBRARIES = ("usr/lib*/libslurm.so.3?", "usr/lib/*/libslurm.so.3?")
_UNKNOWN = "unknown"

Numbering = tuple[frozenset[str], ...]  # the UUIDs behind each of Slurm's numbers


class Device(Struct, frozen=True):
    """What Slurm counts as one GPU."""

    minors: tuple[int, ...] | None = None  # None if detection is to find it; empty if it is not NVIDIA's
    instance: int | None = None  # of MIG
    kind: str = ""  # its `Type`


class NodeGres(Struct, frozen=True):
    """The GPUs that are configured for one node."""

    detection: str  # its `AutoDetect`
    devices: tuple[Device, ...] = ()  # none stands for all that are detected


class GresConfig(Struct, frozen=True):
    """What this node's GPUs may be configured as. `found` is false if the files do not settle it."""

    options: tuple[NodeGres, ...] = (NodeGres(_UNKNOWN),)
    found: bool = False
    old_release: bool = False

    def numberings(self, gpus: Sequence[Gpu]) -> set[Numbering]:
        """List the ways in which Slurm may have numbered these GPUs."""
        return {
            tuple(_uuids(device, gpus) for device in order)
            for gres in self.options
            for order in _orders(gres, gpus, self.old_release)
        }


def gres_config(reader: HostReader, pod: str, node: str) -> GresConfig | None:
    """Return a node's configuration as last read, or None while it is first being read."""
    return reader.read_bounded(("file", "gres.conf", pod, node), lambda: _read(reader.host, pod, node), KEEP)


def _read(host: Host, pod: str, node: str) -> GresConfig:
    files = read_files(host, pod)
    old = any(next(host.root.glob(pattern), None) for pattern in _OLD_LIBRARIES)
    if node := node or files.node or _node_of_host(files, host.settings.host):
        nodes = [node]
    else:  # it may be any node that gres.conf names, or none of them
        nodes = ["", *{name for line in files.gres for name in expand(line.get("nodename", ""))[:1]}]
    options = tuple({_node_gres(files, name) for name in nodes[:MAX_LISTED]})
    return GresConfig(options, len(options) == 1 and options[0].detection != _UNKNOWN, old)


def _node_of_host(files: SlurmFiles, hostname: str) -> str:
    names = (hostname, hostname.partition(".")[0])
    for key in ("nodehostname", "nodeaddr", "nodename"):
        for line in (*files.settings, *files.gres):
            for node, known_as in zip(
                expand(line.get("nodename", "")), expand(line.get(key, "")), strict=False
            ):
                if known_as in names:
                    return node
    return ""


def _node_gres(files: SlurmFiles, node: str) -> NodeGres:
    mine = [line for line in files.gres if "nodename" not in line or node in expand(line["nodename"])]
    detecting = sorted((line for line in mine if "autodetect" in line), key=lambda line: "nodename" in line)
    detection = detecting[-1]["autodetect"].lower() if detecting else "off"
    devices = [device for line in mine if line.get("name", "").lower() == "gpu" for device in _devices(line)]
    if detection == "off" and not any(device.minors for device in devices):
        return NodeGres(_UNKNOWN)
    if counts := _GPU_COUNT.findall(_gres_of_node(files.settings, node)):
        devices = list(_as_counted(devices, counts))
    return NodeGres(detection, tuple(devices))


def _devices(line: Line) -> list[Device]:
    kind = line.get("type", "").lower()
    if "multiplefiles" in line:
        return [_device(expand(line["multiplefiles"])[:MAX_LISTED], kind)]
    if "file" in line:
        return [_device([file], kind) for file in expand(line["file"])[:MAX_LISTED]]
    return [Device(kind=kind)] * min(whole_number(line.get("count")) or 1, MAX_LISTED)


def _device(files: list[str], kind: str) -> Device:
    minors = tuple(int(found[1]) for file in files if (found := _CARD.search(file)))
    capability = next((int(found[1]) for file in files if (found := _CAPABILITY.search(file))), None)
    # The driver numbers capabilities from 3, with 135 for each card and 9 for each GPU instance.
    return Device(minors, None if capability is None else (capability - 3) % 135 // 9, kind)


def _gres_of_node(settings: list[Line], node: str) -> str:
    default = ""
    for line in settings:
        if line.get("nodename", "").upper() == "DEFAULT":
            default = line.get("gres", default)
        elif node in expand(line.get("nodename", "")):
            return line.get("gres", default)
    return ""


def _as_counted(devices: list[Device], counts: list[tuple[str, str]]) -> Iterator[Device]:
    """Yield the devices in the order of types, and the numbers, that slurm.conf's `Gres` gives."""
    left = list(devices)
    for kind, count in counts:
        for _ in range(min(int(count or 1), MAX_LISTED)):
            at = next((at for at, device in enumerate(left) if kind.lower() in ("", device.kind)), None)
            yield Device(kind=kind.lower()) if at is None else left.pop(at)


def _orders(gres: NodeGres, gpus: Sequence[Gpu], old_release: bool) -> Iterator[list[Device]]:
    if gres.detection == "off":
        yield [device for device in gres.devices if device.minors is not None]
        return
    named = {"nvml", "nvidia"}.intersection(gres.detection.split(","))
    for plugin in named or ("nvml", "nvidia"):
        present = _detect(gpus, sees_mig=plugin == "nvml")
        if (devices := _configured(gres.devices, present)) is None:
            continue
        by_file = sorted(devices, key=_file_order)
        if plugin == "nvidia":
            yield by_file
            continue
        # NVML's whole cards come first, in its own order. The rest stay in the order of their files.
        cards = {device: gpu.index for device, gpu in present.items() if device.instance is None}
        yield sorted(by_file, key=lambda device: cards.get(device, MAX_LISTED))
        if old_release:
            yield sorted(
                by_file, key=lambda device: present[device].index if device in present else MAX_LISTED
            )


def _detect(gpus: Sequence[Gpu], sees_mig: bool) -> dict[Device, Gpu]:
    return {
        Device((_minor(gpu),), gpu.instance if sees_mig else None): gpu
        for gpu in gpus
        if not (sees_mig and gpu.parent and gpu.instance is None)  # the part of a card that no instance has
    }


def _configured(wanted: Sequence[Device], present: dict[Device, Gpu]) -> list[Device] | None:
    """Choose the devices that Slurm keeps of those present, or return None if that cannot be told."""
    chosen = [Device(device.minors, device.instance) for device in wanted if device.minors is not None]
    kinds = [device.kind for device in wanted if device.minors is None]
    spare = sorted(present.keys() - set(chosen), key=_file_order)
    if not wanted or len(kinds) >= len(spare):
        return chosen + spare
    if any(kinds) and any(device.instance is not None for device in spare):
        return None  # their types are MIG profiles, which are not known here
    one_model = len({present[device].model for device in spare}) == 1
    for kind in sorted(kinds, key=len, reverse=True):
        fitting = (d for d in spare if one_model or kind in present[d].model.lower().replace(" ", "_"))
        if device := next(fitting, None):
            spare.remove(device)
            chosen.append(device)
    return chosen


def _file_order(device: Device) -> tuple[tuple[int, ...], int]:
    return device.minors or (), device.instance or 0


def _minor(gpu: Gpu) -> int:
    return gpu.index if gpu.minor is None else gpu.minor


def _uuids(device: Device, gpus: Sequence[Gpu]) -> frozenset[str]:
    on_card = (gpu for gpu in gpus if _minor(gpu) in (device.minors or ()))
    return frozenset(gpu.uuid for gpu in on_card if device.instance in (None, gpu.instance))
