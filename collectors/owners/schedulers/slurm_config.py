"""What Slurm's own configuration says: the cluster's name and the order of its GPU numbers."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ...procfs import read_text
from ..host import Host, HostReader

_FOLDERS = (
    *("/run/slurm/conf", "/var/spool/slurmd/conf-cache", "/var/spool/slurm/d/conf-cache"),  # configless
    *("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/opt/slurm/etc"),
)
_PAIR = re.compile(r'(\w+)\s*=\s*"?([^\s"]*)')
_RANGE = re.compile(r"(.*?)\[([\d,-]+)\](.*)")
_DEVICE = re.compile(r"nvidia(\d+)$")
MAX_INCLUDE_DEPTH = 4


class SlurmConfig(Struct, frozen=True):
    """What attribution needs from `slurm.conf` and `gres.conf`."""

    cluster: str = ""
    minors: tuple[int, ...] = ()  # by Slurm's GPU number; empty where that follows NVML's order


def slurm_config(reader: HostReader) -> SlurmConfig:
    """Return the configuration as last read, or an empty one while it is still being read."""
    return (
        reader.read_bounded(("file", "slurm.conf"), lambda: read_config(reader.host), keep=600)
        or SlurmConfig()
    )


def read_config(host: Host) -> SlurmConfig:
    """Read the files that slurmd was started with, or else those in the usual folders."""
    for path in (*_named_by_slurmd(host), *(host.path(folder) / "slurm.conf" for folder in _FOLDERS)):
        settings, devices = list(_lines(host, path)), list(_lines(host, path.with_name("gres.conf")))
        if settings or devices:
            cluster = next((line["clustername"] for line in settings if "clustername" in line), "")
            return SlurmConfig(cluster.lower(), _minors(devices, host.settings.host))  # as Slurm folds it
    return SlurmConfig()


def _named_by_slurmd(host: Host) -> Iterator[Path]:
    proc = host.proc
    for pid in proc.pids():
        if proc.read(pid, "comm") == "slurmd\n" and proc.uid(pid) == 0:
            arguments = proc.cmdline(pid)
            flagged = arguments[arguments.index("-f") + 1 :][:1] if "-f" in arguments else []
            yield from map(host.path, [*flagged, *(proc.environ(pid, {"SLURM_CONF"}) or {}).values()])


def _lines(host: Host, path: Path, depth: int = 0) -> Iterator[dict[str, str]]:
    for line in read_text(path).lstrip("\ufeff").replace("\\\n", " ").splitlines():
        words = line.partition("#")[0].split()
        if len(words) == 2 and words[0].lower() == "include" and depth < MAX_INCLUDE_DEPTH:
            included = host.path(words[1]) if words[1].startswith("/") else path.parent / words[1]
            yield from _lines(host, included, depth + 1)
        elif pairs := _PAIR.findall(" ".join(words)):
            yield {name.lower(): value for name, value in pairs}


def _minors(lines: list[dict[str, str]], hostname: str) -> tuple[int, ...]:
    names = {hostname, hostname.partition(".")[0]}
    mine = [
        line for line in lines if "nodename" not in line or not names.isdisjoint(expand(line["nodename"]))
    ]
    detection = [line for line in mine if "autodetect" in line]
    if detection and max(detection, key=lambda line: "nodename" in line)["autodetect"].lower() != "off":
        return ()
    files = (
        file
        for line in mine
        if line.get("name", "").lower() == "gpu"
        for file in expand(line.get("file", ""))
    )
    return tuple(dict.fromkeys(int(found[1]) for file in files if (found := _DEVICE.search(file))))


def expand(hostlist: str) -> Iterator[str]:
    """Expand a Slurm host list: `a[08-10],b` is a08, a09, a10 and b."""
    for item in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        if not (found := _RANGE.fullmatch(item)):
            yield item
            continue
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", found[2]):
            for number in range(int(first), int(last or first) + 1):
                yield from expand(f"{found[1]}{number:0{len(first)}}{found[3]}")
