"""Each GPU job's storage and CPU use on this host, data-loader workers included."""

import heapq
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from ...core.records import NOBODY, UNATTRIBUTED, Health, Holder, JobLoad, Owner
from ...core.settings import Settings
from .job_cgroup import JobCgroup, cpu_quota
from .job_usage import ProcessTable, Usage, UsageMeter
from .open_files import Mount, mounts, open_files
from .threads import Io, ThreadUse, ThreadWatch

MIB = 2**20
PATIENCE_S = 0.1  # reading /proc waits for a process that is in the middle of an exec
STALLED_S = 30.0
SLOW_FACTS_S = 120.0  # limits and mounts seldom change
ACTIVE_CORES = 0.05

# Scans are spaced so that their cost a second stays level as jobs grow.
PROCESSES_PER_INTERVAL = 10
LISTED_PER_PROCESS = 50
THREADS_PER_PROCESS = 10
MOST_INTERVALS = 30
# They also space out with age, since a job's last stretch goes uncounted and a long job can spare more.
SETTLED_INTERVALS = 5
SHARE_OF_AGE = 0.05


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class JobLoads:
    """Measures the load of every job that holds a GPU, by scanning `/proc` on another thread."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = _uptime) -> None:
        self._root = settings.host_root
        self._interval = settings.interval
        self._clock = clock
        self._table = ProcessTable(str(self._root / "proc"))
        self._jobs: dict[Owner, _Job] = {}
        self._due = self._asked = 0.0
        self._reader: threading.Thread | None = None
        self._health = Health(collector="job_load", state="no_data", detail="no job holds a GPU")

    def sample(self, holders: Iterable[Holder]) -> dict[Owner, JobLoad]:
        """Return the latest load of each holder's job, and start a scan if one is due.

        Rates stand until the next scan. Weighted by time, they add up to the jobs' counters.
        """
        held: dict[Owner, list[Holder]] = {}
        for holder in holders:
            if holder.owner not in (NOBODY, UNATTRIBUTED) and (holder.pids or holder.cgroup):
                held.setdefault(holder.owner, []).append(holder)
        idle = not held and self._health.state == "no_data"
        due = not idle and self._clock() >= self._due - self._interval / 2
        if (due or held.keys() - self._jobs.keys()) and not (self._reader and self._reader.is_alive()):
            self._asked = self._clock()
            self._reader = threading.Thread(
                target=self._refresh, args=(held, due), name="job-load", daemon=True
            )
            with suppress(RuntimeError):  # out of threads: the next sample tries again
                self._reader.start()
                self._reader.join(PATIENCE_S)
        if self._reader and self._reader.is_alive() and self._clock() > self._asked + STALLED_S:
            detail = "reading /proc has stalled: look for a process stuck on a dead mount"
            self._health = Health(collector="job_load", state="warning", detail=detail)
            return {}
        return {owner: job.load for owner, job in self._jobs.items() if job.load and owner in held}

    def health(self) -> list[Health]:
        """Say how the last scan went."""
        return [self._health]

    def _refresh(self, held: dict[Owner, list[Holder]], due: bool) -> None:
        started = time.perf_counter()
        try:
            self._scan(held, due)
        except Exception as error:  # these figures are never worth the daemon
            self._jobs = {}
            health = Health(
                collector="job_load", state="failed", detail=f"cannot read job counters: {error!r}"
            )
        else:
            health = self._judge()
        health.duration_ms = (time.perf_counter() - started) * 1000
        self._health = health

    def _scan(self, held: dict[Owner, list[Holder]], due: bool) -> None:
        """Between scans, a newcomer only has its starting counts taken."""
        now = self._clock()
        jobs = {owner: self._jobs.get(owner) or _Job(self._root, now) for owner in held}
        members = self._members(
            {owner: held[owner] for owner in held if due or owner not in self._jobs}, held
        )
        if due:
            listed = len(self._table) if any(not h.cgroup for group in held.values() for h in group) else 0
            work = sum(map(len, members.values())) + listed // LISTED_PER_PROCESS
            work += sum(len(job.threads) for job in jobs.values()) // THREADS_PER_PROCESS
            youngest = now - max((job.first_seen for job in jobs.values()), default=now)
            by_age = min(SETTLED_INTERVALS, youngest * SHARE_OF_AGE // self._interval)
            by_size = min(MOST_INTERVALS, 1 + work // PROCESSES_PER_INTERVAL)
            self._due = now + self._interval * max(by_age, by_size)
        for owner, pids in members.items():
            jobs[owner].scan(held[owner], pids, now, self._due - now)
        self._jobs = jobs if due else self._jobs | jobs

    def _members(
        self, wanted: dict[Owner, list[Holder]], held: dict[Owner, list[Holder]]
    ) -> dict[Owner, set[int]]:
        members: dict[Owner, set[int]] = {}
        listed = False
        for owner, holders in wanted.items():
            pids = _cgroup_pids(self._root, holders)
            if outside := _gpu_pids(holders) - pids:
                if not listed:
                    self._table.refresh()
                    listed = True
                foreign = {pid for other in held.keys() - {owner} for pid in _gpu_pids(held[other])} - outside
                known = self._jobs[owner].meter.processes.keys() if owner in self._jobs else ()
                pids |= self._table.trees(outside, foreign)
                pids |= self._table.trees(set(known) - pids, foreign) - set(known)  # orphans' children
            members[owner] = pids
        return members

    def _judge(self) -> Health:
        if not self._jobs:
            return Health(collector="job_load", state="no_data", detail="no job holds a GPU")
        if closed := sum(1 for job in self._jobs.values() if job.load and job.load.disk_read_mib_s is None):
            detail = f"cannot read the I/O counters of {closed} job(s): run the system service, or as root"
            return Health(collector="job_load", state="warning", detail=detail)
        return Health(collector="job_load", state="ok")


def job_pids(host_root: Path, holders: list[Holder]) -> set[int]:
    """List all of one job's processes on this host, as they are now."""
    pids = _cgroup_pids(host_root, holders)
    table = ProcessTable(str(host_root / "proc"))
    if outside := _gpu_pids(holders) - pids:
        table.refresh()
    return pids | table.trees(outside)


def _cgroup_pids(root: Path, holders: list[Holder]) -> set[int]:
    return {pid for cgroup in _cgroups(root, holders) for pid in cgroup.pids()}


def _gpu_pids(holders: list[Holder]) -> set[int]:
    return {pid for holder in holders for pid in holder.pids}


def _cgroups(root: Path, holders: list[Holder]) -> list[JobCgroup]:
    return [JobCgroup(root, path) for path in {holder.cgroup for holder in holders} - {"", "/"}]


def _feeders_busy(
    usage: Usage, threads: dict[int, list[ThreadUse]], on_gpu: set[int], gpus: int, elapsed: float
) -> float:
    """Say how busy the active workers are, or the GPU processes' busiest threads if those are busier.

    It takes a thread for each GPU, so that one which spins for a busy GPU is not blamed for idle ones beside it.
    """
    computing = {pid: [use.busy for use in uses if not use.io] for pid, uses in threads.items()}
    workers = [
        min(1.0, max([used / elapsed, *computing.get(pid, ())]))
        for pid, used in usage.own_cpu_s.items()
        if pid not in on_gpu and used / elapsed >= ACTIVE_CORES
    ]
    busiest = heapq.nlargest(gpus, (busy for pid in on_gpu for busy in computing.get(pid, ())))
    return max(fmean(workers or [0.0]), sum(busiest) / gpus)


class _Rate:
    """Pays out each amount over the time until the next scan, and makes up for a scan that came late."""

    def __init__(self) -> None:
        self._owed = self._rate = 0.0

    def update(self, amount: float, elapsed: float, period: float) -> float:
        self._owed += amount - self._rate * elapsed
        self._rate = self._owed / period if self._owed > 1e-9 else 0.0
        return self._rate


class _Job:
    def __init__(self, root: Path, now: float) -> None:
        self._root = root
        self.first_seen = now
        self._proc = str(root / "proc")
        self.meter = UsageMeter(self._proc)
        self.threads = ThreadWatch(self._proc)
        self.load: JobLoad | None = None
        self._scanned_at = self._facts_due = 0.0
        self._cpu = _Rate()
        self._io = [_Rate() for _ in range(2)]
        self._stalls: dict[str, float] = {}
        self._cpu_limit: float | None = None
        self._mounts: dict[int, Mount] = {}
        self._network: float | None = None
        self._turn = 0

    def scan(self, holders: list[Holder], pids: set[int], now: float, period: float) -> None:
        usage = self.meter.advance(pids, now)
        elapsed, self._scanned_at = now - self._scanned_at, now
        stalled_s = self._stalled_s(holders)
        moved = dict.fromkeys(self.meter.processes, 0) | (usage.disk_bytes if usage else {})
        threads = self.threads.look(moved, elapsed) if elapsed > 0 else {}
        if usage is None or elapsed <= 0:
            self.load = None
            return
        on_gpu = _gpu_pids(holders) & self.meter.processes.keys()
        if now >= self._facts_due:
            self._learn_facts(min(on_gpu) if on_gpu else max(self.meter.processes))
            self._facts_due = now + SLOW_FACTS_S
        waits = {use.io for uses in threads.values() for use in uses}
        blocked = {pid for pid, process in self.meter.processes.items() if process.blocked}
        blocked |= {pid for pid, uses in threads.items() if any(use.io for use in uses)}
        self._watch_files(usage, sorted(blocked))
        if stalled_s is not None and Io.IN_CALL in waits:
            stalled_s = elapsed  # each look stands for its interval
        amounts = usage.io or [0, 0]
        io = [
            rate.update(amount / MIB, elapsed, period) for rate, amount in zip(self._io, amounts, strict=True)
        ]
        disk_read, disk_write = io if usage.io else (None, None)
        self.load = JobLoad(
            disk_read_mib_s=disk_read,
            disk_write_mib_s=disk_write,
            cpu_cores=self._cpu.update(usage.cpu_s, elapsed, period),
            cpu_saturation=min(1.0, usage.cpu_s / elapsed / self._cpu_limit) if self._cpu_limit else None,
            io_pressure=None if stalled_s is None else min(1.0, stalled_s / elapsed),
            network_fs=self._network,
            io_wait=float(bool(blocked)),
            worker_busy=_feeders_busy(usage, threads, on_gpu, len(holders), elapsed),
        )

    def _stalled_s(self, holders: list[Holder]) -> float | None:
        before = self._stalls
        totals = {cgroup.path: cgroup.io_stall_s() for cgroup in _cgroups(self._root, holders)}
        self._stalls = {path: total for path, total in totals.items() if total is not None}
        return max(
            (max(0.0, self._stalls[p] - before[p]) for p in before.keys() & self._stalls), default=None
        )

    def _learn_facts(self, pid: int) -> None:
        allowed: set[int] = set()
        for member in self.meter.processes:
            with suppress(OSError):
                allowed |= os.sched_getaffinity(member)
        self._cpu_limit = min(filter(None, (len(allowed), cpu_quota(self._root, pid))), default=None)
        self._mounts = mounts(self._proc, pid)

    def _watch_files(self, usage: Usage, blocked: list[int]) -> None:
        """Look for open files on a network filesystem.

        Loaders hold a file only briefly, so one seen on a network filesystem stands for good.
        """
        if self._network or not self._mounts:
            return
        if not any(mount.on_network or mount.kind == "autofs" for mount in self._mounts.values()):
            self._network = 0.0
            return
        processes = self.meter.processes
        suspects = blocked or [pid for pid, used in usage.own_cpu_s.items() if used] or list(processes)
        self._turn += 1
        for file in open_files(self._proc, suspects[self._turn % len(suspects)]):
            if not (mount := self._mounts.get(file.mount_id)):
                self._facts_due = 0.0  # mounted since
            elif file.readable:
                self._network = max(self._network or 0.0, float(mount.on_network))
