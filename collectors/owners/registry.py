"""Keeps track of this host's live jobs and of the processes that belong to each."""

import threading
import time
from collections import Counter

from msgspec import Struct

from ..procfs import Procfs, Stat, list_folder
from .claims import Claim, Place, whole_number
from .host import Host, HostReader
from .jobs import Job, ProcessKey
from .schedulers.table import BATCH, claim_of, locate
from .variables import RANKS

RECHECK_AFTER = 30.0  # seconds
MAX_RECORDS = 2048
# They hold a GPU for others, or only watch it. A process's name is cut at 15 characters.
_SERVICES = frozenset(
    {"nvidia-cuda-mps", "nvidia-persiste", "nv-hostengine", "nv-fabricmanage", "dcgm-exporter"}
    | {"Xorg", "Xwayland", "gnome-shell"}
)
# Listing /proc is the main cost, so a host with more processes is counted less often.
PROCESSES_PER_TICK = 500
MAX_TICKS_BETWEEN = 10


class CgroupMembers:
    """Which processes are in which job's cgroup. Only new pids are read."""

    def __init__(self, proc: Procfs) -> None:
        self.members: dict[Place, dict[int, int]] = {}  # by pid, a number shared by one step's processes
        self.ticks_between = 1
        self._proc = proc
        self._names: set[str] = set()
        self._young: set[str] = set()
        self._places: dict[int, Place] = {}

    def refresh(self) -> set[Place]:
        """List the processes again, and return the places that have gained one."""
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


class ProcessRecord(Struct):
    """What one process showed when it was last read."""

    stat: Stat
    uid: int | None
    cgroups: tuple[str, ...]
    rank: int | None
    rank_variable: str
    claim: Claim
    complete: bool  # every read had returned
    is_service: bool
    expires: float
    added_to: Job | None = None
    added_on_gpu: bool = False


class Registry:
    """The live jobs, and the record of each process that was read.

    `lock` guards the jobs, and is never held while waiting for a read.
    """

    def __init__(self, host: Host) -> None:
        self.lock = threading.RLock()
        self.jobs: dict[Place, Job] = {}
        self.cgroup_members = CgroupMembers(host.proc)
        self._proc = host.proc
        self._records: dict[int, ProcessRecord] = {}

    def alive(self, key: ProcessKey) -> bool:
        """Whether this very process still runs."""
        stat = self._proc.stat(key[0])
        return stat is not None and stat.start == key[1] and not stat.exited

    def read_process(self, pid: int, reader: HostReader) -> ProcessRecord | None:
        """Return a process's record, reading it again only if it may have changed. None if it is gone."""
        if not (stat := self._proc.stat(pid)):
            return None
        known = self._records.get(pid)
        if known and known.stat.start == stat.start:
            # An exiting process has lost its environment, but may hold its GPU for seconds more.
            exiting = stat.exited or (known.stat.image and not stat.image)
            same_program = stat.image == known.stat.image if stat.image else stat.comm == known.stat.comm
            if exiting or (same_program and self._still_true(pid, known)):
                return known
        record = self._read(pid, stat, reader)
        with self.lock:
            if record and (pid in self._records or len(self._records) < MAX_RECORDS):
                self._records[pid] = record
        return record

    def _still_true(self, pid: int, known: ProcessRecord) -> bool:
        if time.monotonic() < known.expires:
            return True
        # The API server may yet add to a pod's names. Any other process changes only by moving.
        settled = known.complete and known.claim.place.scheduler != "kubernetes"
        if settled := settled and self._proc.cgroups(pid) == known.cgroups:
            known.expires = time.monotonic() + RECHECK_AFTER
        return settled

    def _read(self, pid: int, stat: Stat, reader: HostReader) -> ProcessRecord | None:
        misses = reader.misses
        process = reader.process(pid, stat)
        claim = claim_of(process, reader)
        if not (after := self._proc.stat(pid)) or after.start != stat.start:
            return None  # what was read may be half missing, or another process's
        complete = reader.misses == misses
        ranks = ((whole_number(process.environ.get(name)), name) for name in RANKS)
        rank, rank_variable = next((pair for pair in ranks if pair[0] is not None), (None, ""))
        is_service = stat.comm[:15] in _SERVICES or process.program.name.startswith("warpwatch.collectors.")
        expires = time.monotonic() + RECHECK_AFTER if complete else 0.0
        return ProcessRecord(
            stat, process.uid, process.cgroups, rank, rank_variable, claim, complete, is_service, expires
        )

    def add_to_job(self, pid: int, record: ProcessRecord, on_gpu: bool) -> Job:
        """Add a process and its claim to its job, and return the job."""
        place = record.claim.place
        with self.lock:
            job = self.jobs.get(place) or self.jobs.setdefault(place, Job(place))
            if record.added_to is not job or (on_gpu and not record.added_on_gpu):
                key = (pid, record.stat.start)
                job.processes[key] = None
                job.add_claim(record.claim, key, on_gpu, record.complete, self.alive)
                record.added_to, record.added_on_gpu = job, on_gpu
            return job

    def read_job(self, place: Place, reader: HostReader) -> bool:
        """Add the oldest few processes of each of a job's steps. Returns False if a read has yet to return."""
        job = self.jobs.get(place)
        limit = 256 if not place.job else 3 if job and job.named else 8
        asked: Counter[int] = Counter()
        misses = reader.misses
        for pid, step in sorted(self.cgroup_members.members.get(place, {}).items()):
            if asked[step] < limit and (record := self.read_process(pid, reader)) and not record.stat.exited:
                asked[step] += 1
                if place.job or record.claim.place.scheduler in BATCH:
                    self.add_to_job(pid, record, on_gpu=False)
        return reader.misses == misses

    def has_live_process(self, job: Job) -> bool:
        """Whether any known process of the job still runs. Forgets the ended ones that it meets."""
        with self.lock:
            for key in list(job.processes):
                if self.alive(key):
                    return True
                del job.processes[key]
                self._records.pop(key[0], None)
            return False

    def all_jobs(self) -> list[Job]:
        """List the known jobs."""
        with self.lock:
            return list(self.jobs.values())

    def drop_ended(self, jobs: list[Job]) -> None:
        """Forget those of these jobs that have no process left."""
        with self.lock:
            for job in jobs:
                if not self.has_live_process(job):
                    del self.jobs[job.place]

    def forget_ended_processes(self) -> None:
        """Forget every process that has ended."""
        with self.lock:
            live = {
                (pid, s.stat.start) for pid, s in self._records.items() if self.alive((pid, s.stat.start))
            }
            self._records = {pid: s for pid, s in self._records.items() if (pid, s.stat.start) in live}
            for job in self.jobs.values():
                job.processes = {w: None for w in job.processes if w in live or self.alive(w)}
