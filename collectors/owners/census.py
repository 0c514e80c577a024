"""Which processes are in which job's cgroup. Only new pids are read."""

from ..procfs import Procfs, list_folder
from .claims import Place
from .schedulers.table import locate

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
