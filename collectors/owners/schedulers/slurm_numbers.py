"""Turns Slurm's GPU numbers into UUIDs, by its configuration and by the GPUs that its jobs really use."""

import time
from collections.abc import Iterable, Sequence

from msgspec import Struct

from ....core.records import Gpu
from ....core.times import DAY
from ..claims import Place
from ..devices import slurm_numbers_in
from .slurm_config import pod_of
from .slurm_gres import GresConfig, Numbering

MAX_USES = 256
# A job that strayed onto another's GPU must not mislead for ever.
FORGET_AFTER = DAY

_Key = tuple[str, frozenset[int]]  # the pod that Slurm runs in, if any, and some of its numbers


class _Use(Struct):
    jobs: set[Place]
    uuids: set[str]
    seen: float


class SlurmNumbers:
    """Remembers which GPUs were used under which numbers. `version` grows when that changes."""

    def __init__(self) -> None:
        self.version = 0
        self._uses: dict[_Key, _Use] = {}

    def observe(self, running: Iterable[tuple[Place, tuple[str, ...] | frozenset[str], str]]) -> None:
        """Take in each Slurm process on a GPU: its job, the GPU names that it was given, and that GPU."""
        now, current = time.monotonic(), dict[_Key, _Use]()
        for place, names, uuid in running:
            if uuid not in names and (numbers := slurm_numbers_in(names)):
                use = current.setdefault((pod_of(place), numbers), _Use(set(), set(), now))
                use.jobs.add(place)
                use.uuids.add(uuid)
        for key, use in current.items():
            before = self._uses.pop(key, None)  # so that the oldest stays first
            if before and before.jobs & use.jobs:
                use.uuids |= before.uuids
            self.version += not before or (before.jobs, before.uuids) != (use.jobs, use.uuids)
            self._uses[key] = use
        for key, use in list(self._uses.items()):
            if len(self._uses) <= MAX_USES and now - use.seen < FORGET_AFTER:
                break
            del self._uses[key]
            self.version += 1

    def find(
        self, place: Place, numbers: frozenset[int], config: GresConfig, gpus: Sequence[Gpu]
    ) -> tuple[set[str], bool]:
        """Return the UUIDs that a job's numbers surely stand for, and whether those are all of them."""
        pod = pod_of(place)
        uses = {given: use for (where, given), use in self._uses.items() if where == pod}
        numberings = config.numberings(gpus)
        if config.found and len(numberings) == 1:
            [numbering] = numberings
            held = _pick(numbering, numbers)
            used = {uuid for use in uses.values() if place in use.jobs for uuid in use.uuids}
            if used and used.isdisjoint(held):  # the files are not what slurmd read, or the job strayed
                return set(), False
            return held, max(numbers) < len(numbering)
        possible = [
            _pick(numbering, numbers)
            for numbering in numberings
            if all(use.uuids <= _pick(numbering, given) for given, use in uses.items())
        ]
        held = set.intersection(*possible) if possible else set()
        for given, use in uses.items():
            if given <= numbers and len(use.uuids) <= len(given):
                held |= use.uuids
        return held, len(held) >= len(numbers)


def _pick(numbering: Numbering, numbers: frozenset[int]) -> set[str]:
    return {uuid for number in numbers if number < len(numbering) for uuid in numbering[number]}
