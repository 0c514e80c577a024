"""Which live job each GPU is allocated to, whether or not it uses it."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from ...core.records import Gpu
from . import devices, kubernetes
from .claims import Claim, Place
from .host import Host, Look
from .job_maps import JobMaps, Mapped
from .jobs import Job
from .kubelet import Kubelet
from .registry import Registry
from .schedulers import BATCH, new_claim
from .slurm_config import slurm_config

TIDY_EVERY = 30  # ticks
_NO_PROCESS = (0, 0)


class Allocation(Struct, frozen=True):
    job: Job
    certain: bool  # written by root; otherwise from variables that the job could have edited


class Allocations:
    def __init__(self, host: Host, registry: Registry) -> None:
        self.kubelet = Kubelet(host)
        self._maps = JobMaps(host)
        self._registry = registry
        self._ticks = 0
        self._due = 0
        self._inputs: object = None
        self._by_gpu: dict[str, list[Allocation]] = {}
        self._unanswered: set[Place] = set()
        self._known: set[Place] = set()
        self._unseen: dict[Place, Job] = {}  # allocated jobs with no visible process
        self._sees_batch_jobs = False

    def update(self, gpus: Sequence[Gpu], on_gpus: set[Job], look: Look) -> dict[str, list[Allocation]]:
        """By GPU UUID. A job that has ended is gone at once; a new one may take a few ticks."""
        registry = self._registry
        self._ticks += 1
        tidy = self._ticks % TIDY_EVERY == 0
        if tidy:
            registry.forget_the_dead()
        with registry.lock:
            jobs = list(registry.jobs.values())
        silent = [job for job in jobs if job not in on_gpus and not registry.has_witness(job)]
        # A plain launch has no allocation, and no more processes to find.
        changed = [job for job in (*silent, *on_gpus) if job.place.scheduler != "none"]
        news = {job.place for job in changed if job not in on_gpus or job.place not in self._known}
        if news or tidy or self._unseen or self._ticks >= self._due:
            self._survey(gpus, news, silent, tidy, look)
        else:
            self._drop(silent)
        return self._by_gpu

    def _drop(self, silent: list[Job]) -> None:
        with self._registry.lock:
            for job in silent:
                if not self._registry.has_witness(job):
                    del self._registry.jobs[job.place]

    def _survey(
        self, gpus: Sequence[Gpu], news: set[Place], silent: list[Job], tidy: bool, look: Look
    ) -> None:
        registry, census = self._registry, self._registry.census
        pods = self.kubelet.allocations()
        ask = census.take() | news | self._unanswered | (census.members.keys() if tidy else set())
        ask |= {place for place in census.members if place.job in pods and place not in registry.jobs}
        wanted = (p for p in ask if p.scheduler in BATCH or p.job in pods or p in registry.jobs)
        self._unanswered = {place for place in wanted if not registry.interview(place, look)}
        self._drop(silent)
        self._due = self._ticks + census.ticks_between
        with registry.lock:
            jobs = list(registry.jobs.values())
            named = [(Allocation(job, False), frozenset(job.gpus)) for job in jobs if job.gpus]
        self._known = {job.place for job in jobs}
        self._sees_batch_jobs |= any(job.place.scheduler in BATCH for job in jobs)
        unseen, self._unseen = self._unseen, {}
        certain = [*self._of_pods(pods, jobs, unseen, look), *self._of_maps(jobs, unseen, look)]
        # Where root has written down a job's GPUs, the job's own variables add nothing.
        settled = {job for job, _ in certain}
        named = [(allocation, names) for allocation, names in named if allocation.job not in settled]
        self._resolve(
            [*((Allocation(job, True), frozenset(names)) for job, names in certain), *named], gpus, look
        )

    def _resolve(
        self, named: list[tuple[Allocation, frozenset[str]]], gpus: Sequence[Gpu], look: Look
    ) -> None:
        misses = look.misses
        numbered = any(name.startswith("slurm:") for _, names in named for name in names)
        minors = slurm_config(look).minors if numbered else ()
        if look.misses > misses:  # Slurm's numbers mean nothing until its configuration is read
            named = [
                (held, frozenset(n for n in names if not n.startswith("slurm:"))) for held, names in named
            ]
        if (inputs := (named, gpus, minors)) != self._inputs:
            self._inputs, self._by_gpu = inputs, {}
            for allocation, names in named:
                for uuid in {uuid for name in names for uuid in devices.find(name, gpus, minors)}:
                    self._by_gpu.setdefault(uuid, []).append(allocation)

    def _of_pods(
        self, pods: dict[str, set[str]], jobs: list[Job], unseen: dict[Place, Job], look: Look
    ) -> Iterator[tuple[Job, set[str]]]:
        running = {job.place.job: job for job in jobs if job.place.scheduler == "kubernetes"}
        for uid, names in pods.items():
            if uid in running:
                yield running[uid], names
            elif place := self.kubelet.pod_by_cgroup(uid):
                claim = new_claim(place, f"cgroup {place.cgroup}", look)
                kubernetes.describe(claim, None, look)
                yield self._without_processes(claim, unseen), names

    def _of_maps(
        self, jobs: list[Job], unseen: dict[Place, Job], look: Look
    ) -> Iterator[tuple[Job, set[str]]]:
        missing: dict[Mapped, set[str]] = {}
        for mapped, names in self._maps.allocations().items():
            # With no cgroups, two users can claim one number, and only a uid tells them apart.
            candidates = (job for job in jobs if job.place.scheduler in BATCH and job.answers_to(mapped.job))
            if job := next(
                (j for j in candidates if None in (mapped.uid, j.place.uid) or mapped.uid == j.place.uid),
                None,
            ):
                yield job, names
            else:
                missing[mapped] = names
        cgroups = self._maps.slurm_cgroups() if missing else None
        for mapped, names in missing.items():
            place = (cgroups or {}).get(mapped.job)
            # On a node whose jobs can be seen, one that cannot has ended and missed its epilog.
            if place or (cgroups is None and not self._sees_batch_jobs):
                uid = place.uid if place and place.uid is not None else mapped.uid
                claim = new_claim(
                    Place("slurm", mapped.job, place.cgroup if place else "", uid), "a job map", look
                )
                claim.offer("cluster", slurm_config(look).cluster, "ClusterName in slurm.conf")
                yield self._without_processes(claim, unseen), names

    def _without_processes(self, claim: Claim, before: dict[Place, Job]) -> Job:
        job = self._unseen[claim.place] = before.get(claim.place) or Job(claim.place)
        job.hear(claim, _NO_PROCESS, on_gpu=False, whole=True, alive=lambda _: False)
        return job
