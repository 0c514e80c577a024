"""Podman containers, with or without root."""

import re

import msgspec
from msgspec import Struct

from ..claims import Claim, Place
from ..host import HostReader, Process
from .containers import describe_container, read_json

_PATH = re.compile(r"(.*?/libpod-(?:payload-)?([0-9a-f]{64})(?:\.scope)?)(?:/|$)")


class _Container(Struct):
    id: str
    metadata: str = "{}"  # JSON again


class _Metadata(Struct, rename="kebab"):
    name: str = ""
    image_name: str = ""


def locate(path: str) -> Place | None:
    """Return the container that a cgroup path belongs to, if any."""
    return Place("podman", found[2], found[1]) if (found := _PATH.match(path)) else None


def describe(claim: Claim, process: Process, reader: HostReader) -> None:
    """Add the container's name and image to the claim."""
    describe_container(claim, reader, _read)


def _read(reader: HostReader, container: str, home: str) -> tuple[str, str]:
    store = (
        reader.host.path(f"{home}/.local/share" if home else "/var/lib")
        / "containers/storage/overlay-containers"
    )
    for name in ("containers.json", "volatile-containers.json"):
        for entry in read_json(store / name, list[_Container]) or ():
            if entry.id == container:
                metadata = msgspec.json.decode(entry.metadata, type=_Metadata)
                return metadata.name, metadata.image_name
    return "", ""
