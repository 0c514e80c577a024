"""What Docker and Podman have in common. Their state files are read, never their sockets."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from ...procfs import read_bytes
from ..claims import AUTHORITY, Claim
from ..host import HostReader

T = TypeVar("T")

# Both call an unnamed container ADJECTIVE_SURNAME, which differs in every run.
_GENERATED_NAME = re.compile(
    "(admiring|adoring|affectionate|agitated|amazing|angry|awesome|beautiful|blissful|bold|boring|brave|busy"
    "|charming|clever|compassionate|competent|condescending|confident|cool|cranky|crazy|dazzling|determined"
    "|distracted|dreamy|eager|ecstatic|elastic|elated|elegant|eloquent|epic|exciting|fervent|festive"
    "|flamboyant|focused|friendly|frosty|funny|gallant|gifted|goofy|gracious|great|happy|hardcore|heuristic"
    "|hopeful|hungry|infallible|inspiring|intelligent|interesting|jolly|jovial|keen|kind|laughing|loving"
    "|lucid|magical|modest|musing|mystifying|naughty|nervous|nice|nifty|nostalgic|objective|optimistic"
    "|peaceful|pedantic|pensive|practical|priceless|quirky|quizzical|recursing|relaxed|reverent|romantic|sad"
    "|serene|sharp|silly|sleepy|stoic|strange|stupefied|suspicious|sweet|tender|thirsty|trusting|unruffled"
    r"|upbeat|vibrant|vigilant|vigorous|wizardly|wonderful|xenodochial|youthful|zealous|zen)_[a-z]+\d?"
)


def read_json(path: Path, kind: type[T]) -> T | None:
    """Read a state file, or return None if it is missing or not valid."""
    try:
        # A rootless store is its user's, who could leave a pipe or a device there.
        return msgspec.json.decode(read_bytes(path), type=kind) if os.path.isfile(path) else None
    except (ValueError, RecursionError):
        return None


def describe_container(
    claim: Claim, reader: HostReader, read: Callable[[HostReader, str, str], tuple[str, str]]
) -> None:
    """Add a container's id, name and image to the claim.

    `read` gives a container's name and image, from its id and, if rootless, its user's home.
    """
    place = claim.place
    claim.offer("job", place.job[:12], f"cgroup {place.cgroup}", AUTHORITY)
    claim.note(container_id=place.job)
    home = "" if place.uid is None else (reader.account(place.uid) or ("", ""))[1]
    if place.uid is not None and not home:
        return
    name, image = reader.read_bounded(
        ("container", place), lambda: read(reader, place.job, home), keep=600
    ) or ("", "")
    claim.offer("package", image, "the container's image", AUTHORITY)
    if not _GENERATED_NAME.fullmatch(name):
        claim.offer_job_name(name, "the container's name")
