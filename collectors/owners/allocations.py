"""Which live job each GPU is allocated to, whether or not it uses it."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ...core.records import Gpu
from . import devices
from .claims import Claim, Place
from .host import Host, HostReader
from .job_maps import JobMaps, Mapped
from .jobs import Job
from .registry import ProcessRecord, Registry
from .schedulers import kubernetes
from .schedulers.kubelet import Kubelet
from .schedulers.slurm_arrays import drop_repeated_aliases
from .schedulers.slurm_config import cluster_name, pod_of
from .schedulers.slurm_gres import gres_config
from .schedulers.slurm_numbers import SlurmNumbers
from .schedulers.table import BATCH, NO_SCHEDULER, new_claim

TIDY_EVERY = 30  # ticks
_NO_PROCESS = (0, 0)


class Allocation(Struct, frozen=True):
    """A job's hold on a GPU."""

    job: Job
    certain: bool  # written by root; otherwise from variables that the job could have edited


class Allocations:
    """Follows allocations through the kubelet, job maps and the jobs' own variables."""

    def __init__(self, host: Host, registry: Registry) -> None:
        self.kubelet = Kubelet(host)
        self._maps = JobMaps(host)
        self._numbers = SlurmNumbers()
        self._unplaced: list[str] = []  # Slurm jobs with a number whose GPU is not known
        self._unmatched: list[str] = []  # mapped jobs that may have ended
        self._registry = registry
        self._ticks = 0
        self._due = 0
        self._inputs: object = None
        self._by_gpu: dict[str, list[Allocation]] = {}
        self._unanswered: set[Place] = set()
        self._known: set[Job] = set()
        self._unseen: dict[Place, Job] = {}  # allocated jobs with no visible process
        self._sees_batch_jobs = False

    def problems(self) -> list[str]:
        """Say which held GPUs may be going uncharged, and what to do about it."""
        found = [self.kubelet.problem]
        if self._unplaced:
            found.append(
                f"cannot tell which GPUs Slurm gave to job {', '.join(self._unplaced[:8])}, so idle ones go "
                "uncharged: let the daemon read the gres.conf that slurmd uses, or write a job map in the prolog"
            )
        if self._unmatched:
            found.append(
                f"cannot tell whether job {', '.join(self._unmatched[:8])} in the job map still runs, so it goes "
                "uncharged: run the daemon in the host's PID namespace, and clear the map in the epilog"
            )
        return found

    def update(
        self, gpus: Sequence[Gpu], running: Sequence[tuple[str, Job, Claim]], reader: HostReader
    ) -> dict[str, list[Allocation]]:
        """Return each GPU's allocations, by UUID. An ended job is gone at once; a new one may take a few ticks.

        `running` has the GPU, the job and the claim of each process that is on a GPU.
        """
        on_gpus = {job for _, job, _ in running}
        registry = self._registry
        self._ticks += 1
        tidy = self._ticks % TIDY_EVERY == 0
        if tidy:
            registry.forget_ended_processes()
        silent = [
            job for job in registry.all_jobs() if job not in on_gpus and not registry.has_live_process(job)
        ]
        # A plain launch has no allocation, and no more processes to find.
        news = {
            job.place for job in (*silent, *(on_gpus - self._known)) if job.place.scheduler != NO_SCHEDULER
        }
        due = bool(news) or tidy or self._ticks >= self._due
        if due:
            self._find_jobs(news, tidy, reader)
        registry.drop_ended(silent)
        learnt = self._numbers.version
        self._numbers.observe(
            (job.place, claim.job_gpus or claim.step_gpus or job.whole_gpus, uuid)
            for uuid, job, claim in running
            if job.place.scheduler == "slurm"
        )
        if due or self._unseen or self._numbers.version != learnt:
            self._read_sources(gpus, reader)
        return self._by_gpu

    def job_behind(self, uuid: str, pid: int, record: ProcessRecord) -> Job | None:
        """Find the job of a plain process on a GPU whose job only a job map knows of."""
        held, claim = self._by_gpu.get(uuid, ()), record.claim
        if len(held) != 1 or claim.place.scheduler != NO_SCHEDULER:
            return None
        job = held[0].job
        if job.place not in self._unseen or job.place.cgroup or not job.admits(record.uid):
            return None
        names = {field: fact for field, fact in claim.facts.items() if field not in ("scheduler", "job")}
        job.add_claim(
            replace(claim, facts=names),
            (pid, record.stat.start),
            True,
            record.complete,
            self._registry.alive,
        )
        return job

    def _find_jobs(self, news: set[Place], everyone: bool, reader: HostReader) -> None:
        registry, cgroup_members = self._registry, self._registry.cgroup_members
        pods = self.kubelet.allocations()
        ask = cgroup_members.refresh() | news | self._unanswered
        ask |= {p for p in cgroup_members.members if everyone or (p.job in pods and p not in registry.jobs)}
        wanted = (p for p in ask if p.scheduler in BATCH or p.job in pods or p in registry.jobs)
        self._unanswered = {place for place in wanted if not registry.read_job(place, reader)}
        self._due = self._ticks + cgroup_members.ticks_between

    def _read_sources(self, gpus: Sequence[Gpu], reader: HostReader) -> None:
        jobs = self._registry.all_jobs()
        self._known = set(jobs)
        with self._registry.lock:
            drop_repeated_aliases(jobs)
        self._sees_batch_jobs |= any(job.place.scheduler in BATCH for job in jobs)
        written = [*self._of_pods(jobs, reader), *self._of_maps(jobs, reader)]
        self._unseen = {job.place: job for job, _ in written if job not in self._known}
        named = [(Allocation(job, certain=True), frozenset(names)) for job, names in written]
        # Where root has written down a job's GPUs, the job's own variables add nothing.
        settled = {job for job, _ in written}
        named += [
            (Allocation(job, certain=False), job.gpus) for job in jobs if job.gpus and job not in settled
        ]
        self._resolve(named, gpus, reader)

    def _resolve(
        self, named: list[tuple[Allocation, frozenset[str]]], gpus: Sequence[Gpu], reader: HostReader
    ) -> None:
        configs = {
            held.job: gres_config(reader, pod_of(held.job.place), held.job.node)
            for held, names in named
            if devices.slurm_numbers_in(names)
        }
        if (inputs := (named, gpus, configs, self._numbers.version)) == self._inputs:
            return
        self._inputs, self._by_gpu, self._unplaced = inputs, {}, []
        for allocation, names in named:
            job = allocation.job
            uuids = {uuid for name in names for uuid in devices.find(name, gpus)}
            # Slurm's numbers mean nothing until its configuration is read.
            if (numbers := devices.slurm_numbers_in(names)) and (config := configs[job]):
                placed, complete = self._numbers.find(job.place, numbers, config, self._seen_by(job, gpus))
                uuids |= placed
                if not complete:
                    self._unplaced.append(job.value_of("job"))
            for uuid in uuids:
                self._by_gpu.setdefault(uuid, []).append(allocation)

    def _seen_by(self, job: Job, gpus: Sequence[Gpu]) -> Sequence[Gpu]:
        """List the GPUs that a job's Slurm counts: in a pod, only those that the pod was given."""
        names = self.kubelet.allocations().get(pod_of(job.place), ())
        uuids = {uuid for name in names for uuid in devices.find(name, gpus)}
        return [gpu for gpu in gpus if gpu.uuid in uuids] or gpus

    def _of_pods(self, jobs: list[Job], reader: HostReader) -> Iterator[tuple[Job, set[str]]]:
        running = {job.place.job: job for job in jobs if job.place.scheduler == "kubernetes"}
        for uid, names in self.kubelet.allocations().items():
            if uid in running:
                yield running[uid], names
            elif place := self.kubelet.pod_by_cgroup(uid):
                claim = new_claim(place, f"cgroup {place.cgroup}", reader)
                kubernetes.describe(claim, None, reader)
                yield self._job_for(claim), names

    def _of_maps(self, jobs: list[Job], reader: HostReader) -> Iterator[tuple[Job, set[str]]]:
        missing: dict[Mapped, set[str]] = {}
        for mapped, names in self._maps.allocations().items():
            if job := next((job for job in jobs if _is_mapped(job, mapped)), None):
                if job.place.uid is None and mapped.uid is not None:  # it may have no process of its user's
                    self._job_for(_mapped_claim(mapped, job.place, reader), job)
                yield job, names
            else:
                missing[mapped] = names
        cgroups = self._maps.slurm_cgroups() if missing else None
        places = cgroups or {}
        # A SLUID does not give away its job's number, so each that no process explains may be a mapped job.
        explained = {job.place.job for job in jobs if job.value_of("job").isdecimal()}
        explained.update(mapped.job for mapped in missing)
        sluids = [name for name in places if not name.isdecimal() and name not in explained]
        unplaced = sorted({m.job for m in missing if m.job not in places and m.job[0].isdecimal()})
        self._unmatched = unplaced if 0 < len(sluids) < len(unplaced) else []
        # On a node whose jobs can be seen, one that cannot has ended and missed its epilog.
        hidden = cgroups is None and not self._sees_batch_jobs
        for mapped, names in missing.items():
            place = places.get(mapped.job)
            if place or hidden or (mapped.job in unplaced and len(sluids) >= len(unplaced)):
                yield self._job_for(_mapped_claim(mapped, place or Place("slurm", mapped.job), reader)), names

    def _job_for(self, claim: Claim, job: Job | None = None) -> Job:
        job = job or self._unseen.get(claim.place) or Job(claim.place)
        with self._registry.lock:
            job.add_claim(claim, _NO_PROCESS, on_gpu=False, complete=True, alive=self._registry.alive)
        return job


def _is_mapped(job: Job, mapped: Mapped) -> bool:
    # With no cgroups, two users can claim one number, and only a uid tells them apart.
    same_user = None in (mapped.uid, job.place.uid) or mapped.uid == job.place.uid
    return job.place.scheduler in BATCH and same_user and job.answers_to(mapped.job)


def _mapped_claim(mapped: Mapped, place: Place, reader: HostReader) -> Claim:
    claim = new_claim(place if place.uid is not None else replace(place, uid=mapped.uid), "a job map", reader)
    claim.offer("cluster", cluster_name(reader, place), "ClusterName in slurm.conf")
    return claim
