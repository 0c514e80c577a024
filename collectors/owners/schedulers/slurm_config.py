"""Finds and reads Slurm's own configuration, on the host or in the pod that runs slurmd."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ...procfs import read_text
from ..claims import Place
from ..host import Host, HostReader
from . import kubernetes

_FOLDERS = (
    *("/run/slurm/conf", "/var/spool/slurmd/conf-cache", "/var/spool/slurm/d/conf-cache"),  # configless
    *("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/opt/slurm/etc"),
)
_PAIR = re.compile(r'(\w+)\s*=\s*"?([^\s"]*)')
MAX_INCLUDE_DEPTH = 4
KEEP = 600.0  # seconds

Line = dict[str, str]  # by key, in lower case


class SlurmFiles(Struct, frozen=True):
    """The lines of `slurm.conf` and `gres.conf`, and the node name that slurmd was given, if any."""

    settings: list[Line] = []
    gres: list[Line] = []
    node: str = ""


def pod_of(place: Place) -> str:
    """Return the UID of the pod whose Slurm runs this job, or "" if the host's does."""
    return _pod_in((place.cgroup,)) if "pod" in place.cgroup else ""  # asked at every sample


def cluster_name(reader: HostReader, place: Place) -> str:
    """Return the `ClusterName` of a job's Slurm, or "" if it is unknown or still being read."""
    pod = pod_of(place)

    def read() -> str:
        names = (
            line["clustername"] for line in read_files(reader.host, pod).settings if "clustername" in line
        )
        return next(names, "").lower()  # as Slurm folds it

    return reader.read_bounded(("file", "slurm.conf", pod), read, KEEP) or ""


def read_files(host: Host, pod: str) -> SlurmFiles:
    """Read the files that slurmd was started with, or else those in the usual folders. It can hang."""
    roots, named, node = [host.root], [], ""
    if pid := _slurmd(host, pod):
        arguments = host.proc.cmdline(pid)
        named = [_option(arguments, "-f"), *(host.proc.environ(pid, {"SLURM_CONF"}) or {}).values()]
        node = _option(arguments, "-N")
        roots.insert(0, Path(f"{host.proc.path}/{pid}/root"))  # its container's files, if it has one
    for root in roots:
        for name in (*filter(None, named), *(f"{folder}/slurm.conf" for folder in _FOLDERS)):
            path = root / name.lstrip("/")
            settings, gres = list(_lines(root, path)), list(_lines(root, path.with_name("gres.conf")))
            if settings or gres:
                return SlurmFiles(settings, gres, node)
    return SlurmFiles(node=node)


def _slurmd(host: Host, pod: str) -> int | None:
    proc = host.proc
    wanted = {pod, pod or _pod_in(host.own_cgroups)}  # seen from inside, the daemon's own pod is the host
    for pid in sorted(proc.pids()):
        if (
            proc.read(pid, "comm") == "slurmd\n"
            and proc.uid(pid) == 0
            and _pod_in(proc.cgroups(pid)) in wanted
        ):
            return pid
    return None


def _pod_in(cgroups: tuple[str, ...]) -> str:
    return next((pod.job for path in cgroups if (pod := kubernetes.locate(path))), "")


def _option(arguments: list[str], flag: str) -> str:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith(flag):
            return argument.removeprefix(flag) or following
    return ""


def _lines(root: Path, path: Path, depth: int = 0) -> Iterator[Line]:
    text = read_text(path) if os.path.isfile(path) else ""
    for line in re.sub(r"\\\s*\n", " ", text.lstrip("\ufeff")).splitlines():
        words = line.partition("#")[0].split()
        if len(words) == 2 and words[0].lower() == "include" and depth < MAX_INCLUDE_DEPTH:
            included = root / words[1].lstrip("/") if words[1].startswith("/") else path.parent / words[1]
            yield from _lines(root, included, depth + 1)
        elif pairs := _PAIR.findall(" ".join(words)):
            yield {name.lower(): value for name, value in pairs}
