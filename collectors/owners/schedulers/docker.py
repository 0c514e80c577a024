"""Docker containers."""

import re

from msgspec import Struct, field

from ..claims import Claim, Place
from ..host import HostReader, Process
from .containers import describe_container, read_json

_PATH = re.compile(r"(.*?/docker[/-]([0-9a-f]{64})(?:\.scope)?)(?:/|$)")


class _Config(Struct, rename="pascal"):
    image: str = ""
    labels: dict[str, str] | None = None


class _Container(Struct, rename="pascal"):
    name: str = ""
    config: _Config = field(default_factory=_Config)


class _Daemon(Struct, rename="kebab"):
    data_root: str = "/var/lib/docker"


def locate(path: str) -> Place | None:
    """Return the container that a cgroup path belongs to, if any."""
    return Place("docker", found[2], found[1]) if (found := _PATH.match(path)) else None


def describe(claim: Claim, process: Process, reader: HostReader) -> None:
    """Add the container's name and image to the claim."""
    describe_container(claim, reader, _read)


def _read(reader: HostReader, container: str, home: str) -> tuple[str, str]:
    daemon = read_json(reader.host.path("/etc/docker/daemon.json"), _Daemon) or _Daemon()
    store = f"{home}/.local/share/docker" if home else daemon.data_root
    found = (
        read_json(reader.host.path(f"{store}/containers/{container}/config.v2.json"), _Container)
        or _Container()
    )
    labels = found.config.labels or {}
    project, service = (labels.get(f"com.docker.compose.{part}") for part in ("project", "service"))
    return f"{project}/{service}" if project and service else found.name.lstrip("/"), found.config.image
