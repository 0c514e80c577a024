"""What a changing set of processes has read, written and computed, with no exit lost or counted twice."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..procfs import TICKS_PER_SECOND, list_folder, read_bytes


class ProcessCounts(NamedTuple):
    """One process's CPU, fault and I/O counters.

    The kernel adds a child's counts to those of the parent that waits for it.
    """

    parent: int
    started: int  # in ticks since boot
    blocked: bool
    own_ticks: int
    own_faults: int
    children_faults: int
    ticks: int
    io: tuple[int, ...] | None  # bytes read from storage, and written to it


class Usage(NamedTuple):
    """What a job's processes used between two scans."""

    cpu_s: float
    io: list[int] | None  # None when a process's counters are closed to us
    own_cpu_s: dict[int, float]  # by pid
    disk_bytes: dict[int, int]  # by pid, both ways


def read_stat(proc: str, pid: int | str) -> list[bytes]:
    """Read the fields of a process's or thread's `stat` that follow its name."""
    return read_bytes(f"{proc}/{pid}/stat").rpartition(b")")[2].split(None, 20)


def _process(proc: str, pid: int) -> ProcessCounts | None:
    words = read_bytes(f"{proc}/{pid}/io").split()
    if not (stat := read_stat(proc, pid)):
        return None
    # The counts of read and write calls are no use: they take in pipes, and leave out mapped and asynchronous I/O.
    io = (int(words[9]), int(words[11]) - int(words[13])) if words else None
    own = int(stat[11]) + int(stat[12])
    ticks = own + int(stat[13]) + int(stat[14])
    if stat[0] == b"Z" and not io:
        io = ()  # only root may read a zombie's
    return ProcessCounts(
        int(stat[1]), int(stat[19]), stat[0] == b"D", own, int(stat[7]), int(stat[8]), ticks, io
    )


class ProcessTable:
    """Who descends from whom. Reads only the processes that are new since the last scan."""

    def __init__(self, proc: str) -> None:
        self._proc = proc
        self._parents: dict[str, int] = {}
        self._children: dict[int, list[int]] = {}

    def __len__(self) -> int:
        return len(self._parents)

    def refresh(self) -> None:
        """Bring the table up to date with `/proc`."""
        names = set(list_folder(self._proc))
        for name in self._parents.keys() - names:
            pid = int(name)
            self._children.pop(pid, None)
            if pid in (siblings := self._children.get(self._parents.pop(name), [])):
                siblings.remove(pid)
        for name in names - self._parents.keys():
            if name.isdecimal() and (stat := read_stat(self._proc, int(name))):
                self._parents[name] = parent = int(stat[1])
                self._children.setdefault(parent, []).append(int(name))

    def trees(self, roots: Iterable[int], foreign: Collection[int] = ()) -> set[int]:
        """Return the roots and their descendants, without any branch that starts at a foreign process."""
        members: set[int] = set()
        waiting = list(roots)
        while waiting:
            if (pid := waiting.pop()) not in members and pid not in foreign:
                members.add(pid)
                waiting += self._children.get(pid, ())
        return members


class UsageMeter:
    """Measures one job's usage from scan to scan."""

    def __init__(self, proc: str) -> None:
        self._proc = proc
        self._scanned_at: float | None = None
        self.processes: dict[int, ProcessCounts] = {}

    def advance(self, pids: set[int], uptime_s: float) -> Usage | None:
        """Return the usage since the last call, by `pids` and by earlier members that still live."""
        before, scanned_at = self.processes, self._scanned_at
        now = self._snapshot(pids)
        self.processes, self._scanned_at = now, uptime_s
        if scanned_at is None or not now:
            return None
        inherited = _inherited(before, now)
        ticks, io, own, moved, readable = 0, [0, 0], {}, {}, True
        for pid, process in now.items():
            last = before[pid] if _same(before.get(pid), process) else None
            if not last and process.started + 1 < scanned_at * TICKS_PER_SECOND:
                continue  # an old process that joined: its past is not this interval's
            counted = [last, *inherited.get(pid, ())] if last else []
            ticks += max(0, process.ticks - sum(earlier.ticks for earlier in counted))
            own[pid] = (process.own_ticks - (last.own_ticks if last else 0)) / TICKS_PER_SECOND
            if process.io is None or (last and last.io is None):
                readable = False
            elif not process.io:
                now[pid] = process._replace(io=last.io if last else ())
            elif not last or process.io != last.io:
                known = [earlier.io for earlier in counted if earlier.io]
                total = sum(io)
                for column, (value, *earlier) in enumerate(zip(process.io, *known, strict=True)):
                    io[column] += value - sum(earlier)
                moved[pid] = sum(io) - total
        return Usage(ticks / TICKS_PER_SECOND, io if readable else None, own, moved)

    def _snapshot(self, pids: set[int]) -> dict[int, ProcessCounts]:
        """Read each process's counts.

        Parents go first, and again after a child ends meanwhile, so its counts show exactly once.
        """
        known = self.processes
        order = [*sorted(known, key=lambda pid: known[pid].started), *sorted(pids - known.keys())]
        found: dict[int, ProcessCounts] = {}
        for pid in order:
            process = _process(self._proc, pid)
            if process and (pid in pids or _same(known.get(pid), process)):
                found[pid] = process
            elif pid in known and (heir := _heir(pid, known, found)):
                found[heir] = _process(self._proc, heir) or found[heir]
        return found


def _same(earlier: ProcessCounts | None, process: ProcessCounts | None) -> bool:
    return earlier is not None and process is not None and earlier.started == process.started


def _heir(pid: int, before: dict[int, ProcessCounts], now: dict[int, ProcessCounts]) -> int | None:
    """Find the nearest living ancestor in the job."""
    for _ in before:
        if (pid := before[pid].parent) not in before:
            break
        if _same(before[pid], now.get(pid)):
            return pid
    return None


def _inherited(
    before: dict[int, ProcessCounts], now: dict[int, ProcessCounts]
) -> dict[int, list[ProcessCounts]]:
    """List the ended processes whose counts each survivor took over.

    An orphan's counts go elsewhere, as do those of a child that nobody waits for. Page faults tell:
    every process has some, and a parent's count of its children's grows only when it takes them over.
    """
    inherited: dict[int, list[ProcessCounts]] = {}
    for pid, ended in before.items():
        if not _same(ended, now.get(pid)) and (heir := _heir(pid, before, now)):
            taken = [*inherited.get(heir, ()), ended]
            faults = sum(process.own_faults + process.children_faults for process in taken)
            if faults <= now[heir].children_faults - before[heir].children_faults:
                inherited[heir] = taken
    return inherited
