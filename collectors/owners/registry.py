"""The live jobs of this host and the processes that speak for them."""

import threading
import time
from collections import Counter

from msgspec import Struct

from ..procfs import Procfs, Stat, list_folder
from .claims import Claim, Place, whole_number
from .host import Host, Look
from .jobs import Job, Witness
from .schedulers.table import BATCH, claim_of, locate
from .variables import RANKS

RECHECK_AFTER = 30.0  # seconds
MAX_SIGHTINGS = 2048
# They hold a GPU for others, or only watch it. A process's name is cut at 15 characters.
_SERVICES = frozenset(
    {"nvidia-cuda-mps", "nvidia-persiste", "nv-hostengine", "nv-fabricmanage", "dcgm-exporter"}
    | {"Xorg", "Xwayland", "gnome-shell"}
)
# Listing /proc is the main cost, so a host with more processes is counted less often.
PROCESSES_PER_TICK = 500
MAX_TICKS_BETWEEN = 10


class Census:
    def __init__(self, proc: Procfs) -> None:
        self.members: dict[Place, dict[int, int]] = {}  # by pid, a number shared by one step's processes
        self.ticks_between = 1
        self._proc = proc
        self._names: set[str] = set()
        self._young: set[str] = set()
        self._places: dict[int, Place] = {}

    def take(self) -> set[Place]:
        """The places that have gained a process."""
        names = set(list_folder(self._proc.path))
        new = names - self._names
        for name in self._names - names:
            if name.isdecimal():
                self._remove(int(name))
        # A launcher moves a process to its cgroup just after the fork, so each is read twice.
        grown = {self._place(int(name)) for name in new | (self._young & names) if name.isdecimal()}
        self._names, self._young = names, new
        self.ticks_between = min(MAX_TICKS_BETWEEN, 1 + len(names) // PROCESSES_PER_TICK)
        return {place for place in grown if place}

    def _place(self, pid: int) -> Place | None:
        self._remove(pid)
        cgroups = self._proc.cgroups(pid)
        if place := locate(cgroups):
            self.members.setdefault(place, {})[pid] = hash(cgroups)
            self._places[pid] = place
        return place

    def _remove(self, pid: int) -> None:
        if place := self._places.pop(pid, None):
            del self.members[place][pid]
            if not self.members[place]:
                del self.members[place]


class Sighting(Struct):
    """What one process said when it was last read."""

    stat: Stat
    uid: int | None
    cgroups: tuple[str, ...]
    rank: int | None
    rank_variable: str
    claim: Claim
    whole: bool  # every read had returned
    is_service: bool
    expires: float
    heard_by: Job | None = None
    heard_on_gpu: bool = False


class Registry:
    """`lock` guards the jobs, and is never held while waiting for a read."""

    def __init__(self, host: Host) -> None:
        self.lock = threading.RLock()
        self.jobs: dict[Place, Job] = {}
        self.census = Census(host.proc)
        self._proc = host.proc
        self._sightings: dict[int, Sighting] = {}

    def alive(self, witness: Witness) -> bool:
        stat = self._proc.stat(witness[0])
        return stat is not None and stat.start == witness[1] and not stat.exited

    def sight(self, pid: int, look: Look) -> Sighting | None:
        if not (stat := self._proc.stat(pid)):
            return None
        known = self._sightings.get(pid)
        if known and known.stat.start == stat.start:
            # An exiting process has lost its environment, but may hold its GPU for seconds more.
            exiting = stat.exited or (known.stat.image and not stat.image)
            same_program = stat.image == known.stat.image if stat.image else stat.comm == known.stat.comm
            if exiting or (same_program and self._still_true(pid, known)):
                return known
        sighting = self._read(pid, stat, look)
        with self.lock:
            if sighting and (pid in self._sightings or len(self._sightings) < MAX_SIGHTINGS):
                self._sightings[pid] = sighting
        return sighting

    def _still_true(self, pid: int, known: Sighting) -> bool:
        if time.monotonic() < known.expires:
            return True
        # The API server may yet add to a pod's names. Any other process changes only by moving.
        settled = known.whole and known.claim.place.scheduler != "kubernetes"
        if settled := settled and self._proc.cgroups(pid) == known.cgroups:
            known.expires = time.monotonic() + RECHECK_AFTER
        return settled

    def _read(self, pid: int, stat: Stat, look: Look) -> Sighting | None:
        misses = look.misses
        process = look.process(pid, stat)
        claim = claim_of(process, look)
        if not (after := self._proc.stat(pid)) or after.start != stat.start:
            return None  # what was read may be half missing, or another process's
        whole = look.misses == misses
        ranks = ((whole_number(process.environ.get(name)), name) for name in RANKS)
        rank, rank_variable = next((pair for pair in ranks if pair[0] is not None), (None, ""))
        is_service = stat.comm[:15] in _SERVICES or process.program.name.startswith("warpwatch.collectors.")
        expires = time.monotonic() + RECHECK_AFTER if whole else 0.0
        return Sighting(
            stat, process.uid, process.cgroups, rank, rank_variable, claim, whole, is_service, expires
        )

    def enrol(self, pid: int, sighting: Sighting, on_gpu: bool) -> Job:
        place = sighting.claim.place
        with self.lock:
            job = self.jobs.get(place) or self.jobs.setdefault(place, Job(place))
            if sighting.heard_by is not job or (on_gpu and not sighting.heard_on_gpu):
                witness = (pid, sighting.stat.start)
                job.witnesses[witness] = None
                job.hear(sighting.claim, witness, on_gpu, sighting.whole, self.alive)
                sighting.heard_by, sighting.heard_on_gpu = job, on_gpu
            return job

    def interview(self, place: Place, look: Look) -> bool:
        """Hear the oldest few processes of each step of a job. False if one has yet to answer."""
        job = self.jobs.get(place)
        limit = 256 if not place.job else 3 if job and job.named else 8
        asked: Counter[int] = Counter()
        misses = look.misses
        for pid, step in sorted(self.census.members.get(place, {}).items()):
            if asked[step] < limit and (sighting := self.sight(pid, look)) and not sighting.stat.exited:
                asked[step] += 1
                if place.job or sighting.claim.place.scheduler in BATCH:
                    self.enrol(pid, sighting, on_gpu=False)
        return look.misses == misses

    def has_witness(self, job: Job) -> bool:
        with self.lock:
            for witness in list(job.witnesses):
                if self.alive(witness):
                    return True
                del job.witnesses[witness]
                self._sightings.pop(witness[0], None)
            return False

    def all_jobs(self) -> list[Job]:
        with self.lock:
            return list(self.jobs.values())

    def drop_ended(self, jobs: list[Job]) -> None:
        with self.lock:
            for job in jobs:
                if not self.has_witness(job):
                    del self.jobs[job.place]

    def forget_the_dead(self) -> None:
        with self.lock:
            live = {
                (pid, s.stat.start) for pid, s in self._sightings.items() if self.alive((pid, s.stat.start))
            }
            self._sightings = {pid: s for pid, s in self._sightings.items() if (pid, s.stat.start) in live}
            for job in self.jobs.values():
                job.witnesses = {w: None for w in job.witnesses if w in live or self.alive(w)}
