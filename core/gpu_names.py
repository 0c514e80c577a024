"""Tells which of the names that sources give to GPUs mean the same hardware.

A UUID holds across the fleet. An index, or any other label, holds only within its host.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from .wire.batch import GpuStatus

# A daemon's GPUs by name, each with its index, and for a MIG instance its card and its GPU instance id.
Layout = dict[str, tuple[int | None, str, int | None]]

UNPARTITIONED = "unpartitioned"  # the slice that stands for what a card's instances leave of it
_SLICE = re.compile(rf"(?:mig-(?=gpu-))?(.+?)/({UNPARTITIONED}|[0-9]{{1,4}})(?:/[0-9]+)?")
_INDEX = re.compile(r"(?:gpu|cuda)?[-_: ]?([0-9]{1,3})(?:[.:]([0-9]{1,4}))?")
_BARE_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class GpuName(Struct, frozen=True, gc=False):
    """What is known of the GPU that a host's source names. With a host alone, it is all of the host's GPUs."""

    host: str
    card: str = ""  # the physical GPU's UUID
    index: int | None = None
    label: str = ""  # a name that is neither
    mig: str = ""  # a MIG instance's own UUID
    slice: str = ""  # its GPU instance id, or `UNPARTITIONED`

    @property
    def uuids(self) -> list[str]:
        return [uuid for uuid in (self.card, self.mig) if uuid]


@lru_cache(maxsize=4096)
def parse_name(host: str, gpu: str) -> GpuName:
    """Read a GPU's name, in any letter case."""
    name, part = gpu.lower(), ""
    if found := _SLICE.fullmatch(name):
        name, part = found.groups()
    if found := _INDEX.fullmatch(name):
        return GpuName(host, index=int(found[1]), slice=part or found[2] or "")
    if _BARE_UUID.fullmatch(name):
        name = f"gpu-{name}"
    # A UUID of zeros is a placeholder, which any number of GPUs may have.
    if not name.startswith(("gpu-", "mig-")) or not name[4:].strip("0-"):
        return GpuName(host, label=name, slice=part)
    return GpuName(host, mig=name) if name.startswith("mig-") else GpuName(host, card=name, slice=part)


def layout_of(statuses: Iterable[GpuStatus], others: Iterable[str] = ()) -> Layout:
    """Describe a daemon's GPUs, and `others` that it has charged and no longer lists."""
    layout: Layout = dict.fromkeys(others, (None, "", None))
    layout.update((gpu.uuid, (gpu.index, gpu.parent, gpu.instance)) for gpu in statuses)
    return layout


def names_in(host: str, layout: Layout) -> dict[str, GpuName]:
    """Give all that a layout says of each of its GPUs."""
    names = {gpu: parse_name(host, gpu) for gpu in layout}
    # Older daemons name no parent, but the rest of a card has its index and its UUID.
    cards = {index: names[gpu].card for gpu, (index, _, _) in layout.items() if names[gpu].card}
    cards.pop(None, None)
    return {
        gpu: replace(
            names[gpu],
            card=names[gpu].card or parse_name(host, parent).card or cards.get(index, ""),
            index=names[gpu].index if index is None else index,
            slice=names[gpu].slice if instance is None else str(instance),
        )
        for gpu, (index, parent, instance) in layout.items()
    }


def count_cards(gpus: Iterable[GpuStatus]) -> Counter[str]:
    """Count the physical GPUs of each model. MIG instances have their card's index."""
    return Counter({gpu.index: gpu.model for gpu in gpus}.values())


class Directory:
    """Compares names, with what daemons have said of the GPUs' indexes and MIG instances."""

    def __init__(self, reported: Iterable[GpuName] = ()) -> None:
        self._instances: dict[str, GpuName] = {}
        self._cards: dict[tuple[str, int | None], set[str]] = defaultdict(set)
        self._indexes: dict[tuple[str, str], set[int]] = defaultdict(set)
        self.learn(reported)

    def learn(self, reported: Iterable[GpuName]) -> None:
        for name in reported:
            if name.mig and name.card:
                self._instances[name.mig] = name
            if name.index is not None:
                for uuid in name.uuids:
                    self._indexes[name.host, uuid].add(name.index)
                if name.card:
                    self._cards[name.host, name.index].add(name.card)

    def uuids(self, name: GpuName) -> set[str]:
        """List the UUIDs under which other hosts may know this GPU."""
        return {*name.uuids, *self._possible_cards(self._with_card(name))}

    def overlap(self, one: GpuName, other: GpuName) -> bool | None:
        """Say whether two names share hardware. None means that they are of one host, and nothing tells."""
        if one.mig and other.mig:
            return one.mig == other.mig
        one, other = self._with_card(one), self._with_card(other)
        if one.slice and other.slice and one.slice != other.slice:
            return False
        if (one.mig or other.mig) and UNPARTITIONED in (one.slice, other.slice):
            return False
        return self._same_card(one, other)

    def _with_card(self, name: GpuName) -> GpuName:
        known = self._instances.get(name.mig)
        return replace(name, card=known.card, slice=name.slice or known.slice) if known else name

    def _possible_cards(self, name: GpuName) -> set[str]:
        """List the cards that a name may mean. An index has had several cards where one was replaced."""
        return {name.card} if name.card else self._cards.get((name.host, name.index), set())

    def _possible_indexes(self, name: GpuName) -> set[int]:
        if name.index is not None:
            return {name.index}
        return {index for uuid in name.uuids for index in self._indexes.get((name.host, uuid), ())}

    def _same_card(self, one: GpuName, other: GpuName) -> bool | None:
        if one.host == other.host:
            if GpuName(one.host) in (one, other):
                return True
            if not (one.card and other.card) and one.index is not None and other.index is not None:
                return one.index == other.index
        if (ours := self._possible_cards(one)) and (theirs := self._possible_cards(other)):
            return not ours.isdisjoint(theirs)
        if one.host != other.host:
            return False
        if one.label and other.label:
            return one.label == other.label
        if (here := self._possible_indexes(one)) and (there := self._possible_indexes(other)):
            return not here.isdisjoint(there)
        return None
