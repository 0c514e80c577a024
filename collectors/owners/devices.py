"""Turns each scheduler's way of naming a GPU into its UUID."""

import functools
import re
from collections.abc import Sequence

from ...core.records import Gpu

MAX_LISTED = 256
# GKE's nvidia3/gi1/vgpu0 and dcgm-exporter's 3.1; then the older MIG-GPU-uuid/1/0.
_BY_MINOR = re.compile(r"nvidia(\d{1,4})(?:/gi(\d{1,4}))?(?:/vgpu\d+)?")
_BY_INDEX = re.compile(r"(\d{1,4})(?:\.(\d{1,4}))?")
_BY_PARENT = re.compile(r"MIG-(GPU-[^/]+)/(\d{1,4})/\d+")
_BY_SLURM_NUMBER = re.compile(r"slurm:(\d{1,4})")


def listed(variable: str | None) -> list[str]:
    """Split a variable that lists GPUs."""
    return [item.strip() for item in variable.split(",")[:MAX_LISTED]] if variable else []


def uuids_in(variable: str | None) -> tuple[str, ...]:
    """Return the items of such a list that are UUIDs."""
    return tuple(item for item in listed(variable) if item.startswith(("GPU-", "MIG-")))


@functools.lru_cache(maxsize=256)
def slurm_numbers_in(names: tuple[str, ...] | frozenset[str]) -> frozenset[int]:
    """Return those of the names that are Slurm's numbers, which `find` cannot place."""
    return frozenset(int(found[1]) for name in names if (found := _BY_SLURM_NUMBER.fullmatch(name)))


def find(name: str, gpus: Sequence[Gpu]) -> list[str]:
    """Find the UUIDs that `name` stands for: several when it is a whole GPU that MIG has divided."""
    name = name.partition("::")[0]  # a time-sliced replica
    if found := _BY_MINOR.fullmatch(name):
        parts = [gpu for gpu in gpus if gpu.minor == int(found[1])]
    elif found := _BY_INDEX.fullmatch(name):
        parts = [gpu for gpu in gpus if gpu.index == int(found[1])]
    elif found := _BY_PARENT.fullmatch(name):
        parts = [gpu for gpu in gpus if gpu.parent == found[1]]
    else:
        return [gpu.uuid for gpu in gpus if name and name in (gpu.uuid, gpu.parent)]
    return [gpu.uuid for gpu in parts if found[2] is None or gpu.instance == int(found[2])]
