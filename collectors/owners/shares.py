"""Splits one GPU's time between those who hold it."""

from collections.abc import Sequence

from msgspec import Struct

from ...core.records import UNATTRIBUTED, GpuProcess, Holder, Owner
from .allocations import Allocation
from .jobs import Job
from .schedulers.table import BATCH

# A process that holds memory but runs nothing still gets a row.
LEAST_WEIGHT = 0.01


class Tenant(Struct):
    """A process on the GPU. One that cannot be seen has no job."""

    process: GpuProcess
    job: Job | None
    owner: Owner


def split(tenants: Sequence[Tenant], allocations: Sequence[Allocation], busy: bool) -> list[Holder]:
    """Return a GPU's holders with shares that sum to one, or none if nobody holds it."""
    running = {tenant.job for tenant in tenants if tenant.job}
    allocated = [held.job for held in allocations if not _displaced(held, running, allocations)]
    groups: dict[Owner, list[Tenant]] = {}
    cgroups: dict[Owner, str] = {}
    for tenant in tenants:
        # On an allocated GPU, a process that cannot be seen is taken to be the holder's.
        if tenant.job or not allocated:
            groups.setdefault(tenant.owner, []).append(tenant)
            cgroups.setdefault(tenant.owner, tenant.job.place.cgroup if tenant.job else "")
    for job in allocated:
        if job not in running:
            owner = job.charge(job.idle_overrides)
            groups.setdefault(owner, [])
            cgroups.setdefault(owner, job.place.cgroup)
    if not groups:
        return [Holder(UNATTRIBUTED)] if busy else []
    # An allocation is held in equal parts, used or not. Without one, use is all there is to go by.
    by_use = len(groups) > 1 and not allocated and any(tenant.process.sm_util for tenant in tenants)
    weights = [_use(group) if by_use else 1.0 for group in groups.values()]
    total = sum(weights)
    return [
        Holder(owner, weight / total, tuple(tenant.process.pid for tenant in group), cgroups[owner])
        for (owner, group), weight in zip(groups.items(), weights, strict=True)
    ]


def _use(group: list[Tenant]) -> float:
    return max(LEAST_WEIGHT, sum(tenant.process.sm_util or 0.0 for tenant in group))


def _displaced(held: Allocation, running: set[Job], allocations: Sequence[Allocation]) -> bool:
    job = held.job
    if job in running:
        return False
    rivals = [other for other in (*running, *(a.job for a in allocations)) if other is not job]
    if job.place.scheduler == "kubernetes":  # a pod that runs Slurm holds its GPUs for Slurm's jobs
        return any(other.place.scheduler in BATCH for other in rivals)
    if held.certain or job.shares_gpus:
        return False
    # A job's own variables cannot take a part of what another job is known to have.
    proven = running | {other.job for other in allocations if other.certain}
    return any(other in proven and other.place.scheduler == job.place.scheduler for other in rivals)
