"""Names the holders of each GPU, once a second, and the owner of any process."""

import logging
import re
import time
from collections.abc import Sequence

from msgspec import Struct

from ...core.records import UNATTRIBUTED, GpuProcess, GpuSample, Health, Holder, Owner
from ...core.settings import Settings
from .allocations import Allocations
from .host import Host, HostReader
from .jobs import Job, owner_from
from .registry import ProcessRecord, Registry
from .schedulers.slurm_arrays import drop_repeated_aliases
from .schedulers.table import BATCH
from .shares import Tenant, split

log = logging.getLogger(__name__)

PATIENCE = 0.2  # seconds that a new process's names are waited for, once
BUSY = 0.05
WARN_FOR = 120.0  # seconds, so that a warning outlasts a flush
STUCK_AFTER = 10.0


class Identity(Struct, frozen=True, kw_only=True):
    """Who owns one process, with the evidence."""

    pid: int
    owner: Owner
    uid: int | None
    rank: int | None
    cgroup: str  # as `Holder.cgroup`
    evidence: dict[str, str]  # by field of `Owner`
    details: dict[str, str | int]  # particular to the scheduler: step, pod, container_id
    complete: bool  # False while a read has yet to return, so that names may still improve


class Attribution:
    """Finds who owns each GPU and each process of this host."""

    def __init__(self, settings: Settings) -> None:
        self._host = Host(settings)
        self._registry = Registry(self._host)
        self._allocations = Allocations(self._host, self._registry)
        self._listed: dict[str, list[tuple[int, int]]] = {}  # each GPU's pids and their start times
        self._ownerless: dict[str, tuple[int, ...]] = {}  # the unattributed GPUs, with their unseen pids
        self._ownerless_at: dict[tuple[int, int | None], float] = {}  # by index and MIG instance
        self._failure = ""
        self._duration_ms = 0.0

    def holders(self, samples: Sequence[GpuSample]) -> dict[str, list[Holder]]:
        """Name each GPU's holders, by UUID.

        Call it from one thread. It never raises, and never waits for a stuck read.
        """
        started = time.perf_counter()
        try:
            holders = self._holders(samples)
            self._failure = ""
        except Exception as error:
            if not self._failure:
                log.exception("could not name the GPUs' owners")
            self._failure = f"GPU time is unattributed after {error!r}: see the daemon's log"
            holders = {s.gpu.uuid: [Holder(UNATTRIBUTED)] for s in samples if s.processes or _busy(s)}
        self._watch_unattributed(samples, holders)
        self._duration_ms = (time.perf_counter() - started) * 1000
        return holders

    def identify(self, pid: int) -> Identity | None:
        """Say who owns a process, or None if there is no such process. Any thread may call it."""
        record = self._registry.read_process(pid, HostReader(self._host, PATIENCE))
        return record and self._identity(pid, record, self._registry.add_to_job(pid, record, on_gpu=False))

    def explain(self, pid: int, patience: float) -> Identity | None:
        """Say who would be charged if this process held a GPU. Use it instead of `holders`, not beside it."""
        reader = HostReader(self._host, patience)
        if not (record := self._registry.read_process(pid, reader)):
            return None
        job = self._registry.add_to_job(pid, record, on_gpu=True)
        if job.place.cgroup:
            self._registry.cgroup_members.refresh()
            self._registry.read_job(job.place, reader)
        if job.place.scheduler == "slurm" and job.value_of("alias"):  # another job may be that task
            for place in self._registry.cgroup_members.members:
                if place.scheduler == "slurm":
                    self._registry.read_job(place, reader)
            drop_repeated_aliases(self._registry.all_jobs())
        return self._identity(pid, record, job)

    def health(self) -> list[Health]:
        """Say how naming the owners went, and then how the Kubernetes API answers, if one is set."""
        problems = [self._ownerless_warning(), *self._allocations.problems()]
        if stuck := self._host.background.stuck(STUCK_AFTER):
            what = ", ".join(" ".join(map(str, key[:2])) for key in stuck[:3] if isinstance(key, tuple))
            problems.append(f"some names are missing: check why reading {what} hangs")
        detail = self._failure or "; ".join(filter(None, problems))
        state = "failed" if self._failure else "warning" if detail else "ok"
        owners = Health(collector="owners", state=state, detail=detail, duration_ms=self._duration_ms)
        return [owners, self._host.pods.health] if self._host.pods else [owners]

    def close(self) -> None:
        """Nothing stays open between calls, and a stuck read's thread does not hold up exit."""

    def _holders(self, samples: Sequence[GpuSample]) -> dict[str, list[Holder]]:
        reader = HostReader(self._host, PATIENCE)
        processes = {sample.gpu.uuid: self._processes(sample) for sample in samples}
        pids = sorted({process.pid for listed in processes.values() for process in listed})
        records = {pid: record for pid in pids if (record := self._registry.read_process(pid, reader))}
        # A job may run its own MPS server; anywhere else, that is no tenant.
        services = {p for p, s in records.items() if s.is_service and s.claim.place.scheduler not in BATCH}
        jobs = {
            p: self._registry.add_to_job(p, s, not s.is_service)
            for p, s in records.items()
            if p not in services
        }
        running = [
            (uuid, jobs[p.pid], records[p.pid].claim)
            for uuid, listed in processes.items()
            for p in listed
            if p.pid in jobs
        ]
        allocations = self._allocations.update([sample.gpu for sample in samples], running, reader)
        # A process that has just ended may still be listed, and its GPU still read busy. That is no stranger.
        ended = {pid for listed in self._listed.values() for pid, _ in listed} - records.keys()
        was_used = {uuid for uuid, listed in self._listed.items() if listed}
        self._listed = {
            uuid: [(p.pid, records[p.pid].stat.start) for p in listed if p.pid in jobs]
            for uuid, listed in processes.items()
        }
        holders: dict[str, list[Holder]] = {}
        with self._registry.lock:
            jobs |= self._mapped_jobs(records)
            owners = {pid: job.charge(records[pid].claim.overrides) for pid, job in jobs.items()}
            for sample in samples:
                uuid = sample.gpu.uuid
                listed = (p for p in processes[uuid] if p.pid not in services and p.pid not in ended)
                tenants = [Tenant(p, jobs.get(p.pid), owners.get(p.pid, UNATTRIBUTED)) for p in listed]
                busy = self._paused_ownerless(sample) or (_busy(sample) and uuid not in was_used)
                if found := split(tenants, allocations.get(uuid, ()), busy):
                    holders[uuid] = found
        return holders

    def _mapped_jobs(self, records: dict[int, ProcessRecord]) -> dict[int, Job]:
        return {
            pid: job
            for uuid, listed in self._listed.items()
            for pid, _ in listed
            if (job := self._allocations.job_behind(uuid, pid, records[pid]))
        }

    def _processes(self, sample: GpuSample) -> Sequence[GpuProcess]:
        if sample.processes is not None:
            return sample.processes
        last = self._listed.get(sample.gpu.uuid, ())
        unseen = self._ownerless[sample.gpu.uuid] if self._paused_ownerless(sample) else ()
        return [GpuProcess(pid) for pid in (*(key[0] for key in last if self._registry.alive(key)), *unseen)]

    def _paused_ownerless(self, sample: GpuSample) -> bool:
        """Say whether a paused GPU is still unattributed.

        A pause hides whether a GPU is busy, so one that was unattributed stays so.
        """
        return sample.cause == "paused" and sample.processes is None and sample.gpu.uuid in self._ownerless

    def _identity(self, pid: int, record: ProcessRecord, job: Job) -> Identity:
        with self._registry.lock:
            facts = job.facts(record.claim.overrides)
        evidence = {field: fact.evidence for field, fact in facts.items()}
        owner = owner_from(facts)
        # From the job's alias, not the process's variables, so that it is the id that finds the job.
        parent = owner.scheduler == "slurm" and re.fullmatch(r"(\d+)[_+]\d+", owner.alias)
        return Identity(
            pid=pid,
            owner=owner,
            uid=record.uid,
            rank=record.rank,
            cgroup=job.place.cgroup,
            evidence=evidence | ({"rank": record.rank_variable} if record.rank_variable else {}),
            details=record.claim.details | ({"parent": parent[1]} if parent else {}),
            complete=record.complete,
        )

    def _watch_unattributed(self, samples: Sequence[GpuSample], holders: dict[str, list[Holder]]) -> None:
        self._ownerless = {
            uuid: holder.pids
            for uuid, held in holders.items()
            for holder in held
            if holder.owner is UNATTRIBUTED
        }
        for gpu in (sample.gpu for sample in samples if sample.gpu.uuid in self._ownerless):
            self._ownerless_at[gpu.index, gpu.instance] = time.monotonic()

    def _ownerless_warning(self) -> str:
        lately = (gpu for gpu, at in list(self._ownerless_at.items()) if time.monotonic() - at < WARN_FOR)
        names = sorted((index,) if instance is None else (index, instance) for index, instance in lately)
        if not names:
            return ""
        listed = ", ".join(".".join(map(str, name)) for name in names)
        subject, whose = (f"GPU {listed} is", "its") if len(names) == 1 else (f"GPUs {listed} are", "their")
        return (
            f"{subject} in use with no visible owner, so {whose} time is unattributed: "
            "run the daemon as root in the host's PID namespace (hostPID: true, or --pid=host)"
        )


def _busy(sample: GpuSample) -> bool:
    return max(sample.reading.gpu_util or 0.0, sample.reading.sm_active or 0.0) >= BUSY
