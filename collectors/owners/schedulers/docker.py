"""Docker containers."""

import re

from msgspec import Struct, field

from ..claims import Claim, Place
from ..host import Look, Process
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
    return Place("docker", found[2], found[1]) if (found := _PATH.match(path)) else None


def describe(claim: Claim, process: Process, look: Look) -> None:
    describe_container(claim, look, _read)


def _read(look: Look, container: str, home: str) -> tuple[str, str]:
    daemon = read_json(look.host.path("/etc/docker/daemon.json"), _Daemon) or _Daemon()
    store = f"{home}/.local/share/docker" if home else daemon.data_root
    found = (
        read_json(look.host.path(f"{store}/containers/{container}/config.v2.json"), _Container)
        or _Container()
    )
    labels = found.config.labels or {}
    project, service = (labels.get(f"com.docker.compose.{part}") for part in ("project", "service"))
    return f"{project}/{service}" if project and service else found.name.lstrip("/"), found.config.image
