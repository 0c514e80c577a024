"""Finds the processes of this host that a trace of their job would capture."""

import os
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...collectors.owners.attribution import Attribution
from ...collectors.procfs import Procfs, Stat
from ...core.records import Gpu, GpuSample, Holder, Owner, Reading
from ...core.settings import Settings
from ...core.wire.batch import clean_owner
from ...core.wire.tracing import MAX_TARGETS, Target

RECENT_SAMPLES = 30
LEAST_RECENT_SAMPLES = 5
FIRST_RECHECK_S = 1.0
# torch gives these names to its data-loader workers and to torchrun.
LOADER_WORKER = "pt_data_worker"
HELPERS = (LOADER_WORKER, "pt_elastic")


class _Holding(NamedTuple):
    owner: Owner
    gpus: list[Gpu]
    unshared: list[str]  # the UUIDs of those whose counters show this job alone


class TargetFinder:
    """Follows which process holds which GPU, and lists the processes that can be traced."""

    def __init__(self, settings: Settings, attribution: Attribution) -> None:
        self._cluster, self._attribution = settings.cluster, attribution
        self._proc = Procfs(settings.host_root)
        self._torch = TorchProcesses(self._proc)
        self._holdings: dict[int, _Holding] = {}
        self._recent: dict[tuple[int, str], deque[Reading]] = {}
        self.has_gpus: bool | None = None

    def observe(self, samples: Sequence[GpuSample], holders: Mapping[str, list[Holder]]) -> bool:
        """Take in one tick, and return whether the targets may have changed.

        It runs on the sampling thread, and does no I/O.
        """
        holdings: dict[int, _Holding] = {}
        recent = {}
        for sample in samples:
            tenants = holders.get(sample.gpu.uuid, ())
            for holder, pid in [(tenant, pid) for tenant in tenants for pid in tenant.pids]:
                holding = holdings.setdefault(pid, _Holding(holder.owner, [], []))
                holding.gpus.append(sample.gpu)
                if len(tenants) == 1:
                    holding.unshared.append(sample.gpu.uuid)
                if len(tenants) == len(holder.pids) == 1:
                    key = (pid, sample.gpu.uuid)
                    recent[key] = self._recent.get(key) or deque(maxlen=RECENT_SAMPLES)
                    recent[key].append(sample.reading)
        changed = (holdings, bool(samples)) != (self._holdings, self.has_gpus)
        self._holdings, self._recent, self.has_gpus = holdings, recent, bool(samples)
        return changed

    def find(self, probed: set[int]) -> list[Target]:
        """List the processes on GPUs or, on a host without GPUs, those that run torch or a probe."""
        holdings = self._holdings
        pids = holdings if self.has_gpus is not False else probed | self._torch.scan()
        found = (self._target(pid, pid in probed, holdings.get(pid)) for pid in sorted(pids)[:MAX_TARGETS])
        targets = [target for target in found if target]
        return targets if holdings else _without_launchers(targets)

    def _target(self, pid: int, probed: bool, holding: _Holding | None) -> Target | None:
        identity, stat = self._attribution.identify(pid), self._proc.stat(pid)
        if not (identity and stat) or stat.exited or (stat.comm in HELPERS and not holding):
            return None
        owner = self.placed(holding.owner if holding else identity.owner)
        rank = identity.rank if 0 <= (identity.rank or 0) < 2**31 else None
        return Target(
            pid, owner, probed, stat.parent, rank, sum(gpu.share for gpu in holding.gpus) if holding else 0
        )

    def placed(self, owner: Owner) -> Owner:
        """Return the owner as the server knows it: with this host's cluster, and with clean names."""
        return clean_owner(owner if owner.cluster else replace(owner, cluster=self._cluster))

    def unshared_gpus(self, pid: int) -> list[str]:
        """List the process's GPUs that no other job holds."""
        holding = self._holdings.get(pid)
        return holding.unshared if holding else []

    def recent_mean(self, pid: int, metric: str) -> float | None:
        """Return a metric's recent mean, on the busiest GPU that the process has had to itself."""
        series = (
            [getattr(r, metric) for r in list(readings)]
            for key, readings in self._recent.items()
            if key[0] == pid
        )
        known = ([value for value in values if value is not None] for values in series)
        return max(
            (min(sum(values) / len(values), 1.0) for values in known if len(values) >= LEAST_RECENT_SAMPLES),
            default=None,
        )


def _without_launchers(targets: list[Target]) -> list[Target]:
    """Leave out launchers: the parents of processes that have ranks of their own."""
    ranks_below: dict[int, set[int | None]] = defaultdict(set)
    for target in targets:
        ranks_below[target.parent].add(target.rank)
    return [target for target in targets if not ranks_below[target.pid] - {target.rank, None}]


class TorchProcesses:
    """Finds the processes that run torch, with or without the probe, on a host without GPUs.

    Looks at a process ever more rarely, since most import torch at their start or never.
    """

    def __init__(self, proc: Procfs) -> None:
        self._proc = proc
        self._found: dict[int, Stat] = {}
        self._due: dict[int, tuple[float, float]] = {}  # when to look again, and the wait before that

    def scan(self) -> set[int]:
        """Return their pids, without forked workers."""
        now, pids = time.monotonic(), set(self._proc.pids()) - {os.getpid()}
        self._due = {pid: self._due.get(pid, (now, FIRST_RECHECK_S)) for pid in pids}
        self._found = {pid: stat for pid, stat in self._found.items() if self._still_runs(pid, stat)}
        for pid, (due, wait) in self._due.items():
            if due <= now and pid not in self._found:
                self._due[pid] = (now + wait, min(wait * 1.5, 600))
                if self._runs_torch(pid) and (stat := self._proc.stat(pid)):
                    self._found[pid] = stat
        return {pid for pid, stat in self._found.items() if not self._is_fork(stat)}

    def _runs_torch(self, pid: int) -> bool:
        is_python = os.path.basename(self._proc.link(pid, "exe")).startswith("python")
        return is_python and "/libtorch_python.so" in self._proc.read(pid, "maps")

    def _still_runs(self, pid: int, known: Stat) -> bool:
        stat = self._proc.stat(pid)
        return stat is not None and not stat.exited and (stat.start, stat.image) == (known.start, known.image)

    def _is_fork(self, stat: Stat) -> bool:
        parent = self._found.get(stat.parent)
        return parent is not None and parent.image == stat.image
