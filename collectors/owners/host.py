"""Reads the host's processes, users and files, without ever waiting long for one that hangs."""

import math
import pwd
import time
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from ...core.settings import Settings
from ..procfs import Procfs, Stat, read_text
from .background import BackgroundReads
from .claims import Fact
from .programs import PYTHON, Program, package_of, program_of
from .schedulers.kubernetes_api import PodList
from .variables import ALLOWED

T = TypeVar("T")

MAX_ANCESTORS = 16
MAX_VALUE = 4096


class Invocation(Struct, frozen=True):
    """All that is kept of a process's environment and command line."""

    environ: dict[str, str] | None = {}  # None once a process title has overwritten it
    program: Program = Program()
    package: Fact | None = None
    step_title: str = ""  # slurmstepd's only

    @property
    def retitled(self) -> bool:
        """Whether a title hides what it was started as."""
        return self.environ is None or self.program.titled

    def works_for(self, parent: "Invocation") -> bool:
        """Whether it is a worker of its parent's, and so takes that one's name and launch."""
        program = parent.program
        if self.program.worker or not self.retitled:
            return self.program.worker
        bare_python = bool(PYTHON.fullmatch(program.name)) and self.program.titled
        runs_script = program.script and not program.generic
        return runs_script or bare_python or program.worker or parent.retitled


class Process(Struct, frozen=True):
    """What a scheduler is given to know about one process."""

    pid: int
    stat: Stat
    uid: int | None
    cgroups: tuple[str, ...]
    environ: dict[str, str]
    program: Program
    package: Fact | None


class Host:
    """This host's settings and files, with the reads that are remembered between ticks."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.root = settings.host_root
        self.proc = Procfs(self.root)
        self.boot_id = self.proc.boot_id()
        self.boot_time = self.proc.boot_time()
        self.own_cgroups = self.proc.cgroups("self")
        self.background = BackgroundReads()
        self.pods = PodList(settings) if settings.kubernetes_api else None

    def path(self, absolute: str) -> Path:
        """Return where one of the host's paths is found from here."""
        return self.root / absolute.lstrip("/")

    def read_invocation(self, pid: int) -> Invocation:
        """Read a process's environment and command line. It can hang, so go through `HostReader`."""
        arguments = self.proc.cmdline(pid)
        command = arguments[0] if arguments else ""
        environ = self.proc.environ(pid, ALLOWED)
        environ = environ and {name: value[:MAX_VALUE] for name, value in environ.items()}
        return Invocation(
            environ,
            program_of([argument[:MAX_VALUE] for argument in arguments], self.proc.link(pid, "exe")),
            package_of(self.proc, pid, command[:MAX_VALUE], environ or {}),
            " ".join(arguments[:2])[:MAX_VALUE] if command.startswith("slurmstepd:") else "",
        )

    def read_account(self, uid: int) -> tuple[str, str] | None:
        """Read a user's name and home folder. A host mounted elsewhere has only its passwd file to ask."""
        if self.root == Path("/"):
            try:
                entry = pwd.getpwuid(uid)
            except (KeyError, OverflowError):
                return None
            return entry.pw_name, entry.pw_dir
        rows = (line.split(":") for line in read_text(self.path("/etc/passwd")).splitlines())
        return next(((row[0], "".join(row[5:6])) for row in rows if row[2:3] == [str(uid)]), None)


class HostReader:
    """Reads the host for one tick or request, within a time limit.

    Waits `patience` seconds for one slow read and twice that for all, then goes on without.
    """

    def __init__(self, host: Host, patience: float) -> None:
        self.host = host
        self.misses = 0
        self._patience = patience
        self._left = 2 * patience

    def read_bounded(self, key: Hashable, read: Callable[[], T], keep: float = math.inf) -> T | None:
        """Run a read that could hang, or count a miss and return None if it is not done in time.

        Its result serves under `key` for `keep` seconds.
        """
        started = time.monotonic()
        value, done = self.host.background.get(key, read, keep, min(self._patience, self._left))
        self._left -= time.monotonic() - started
        self.misses += not done
        return value

    def account(self, uid: int) -> tuple[str, str] | None:
        """Return a user's name and home folder, if known in time."""
        return self.read_bounded(("user", uid), lambda: self.host.read_account(uid), keep=600)

    def invocation(self, pid: int, stat: Stat) -> Invocation:
        """Return how a process was started, or an empty `Invocation` if that is not known in time."""
        key = ("process", pid, stat.start, stat.image or stat.comm)
        return self.read_bounded(key, lambda: self.host.read_invocation(pid)) or Invocation()

    def ancestors(self, stat: Stat) -> Iterator[tuple[int, Stat, int | None]]:
        """Yield each ancestor's pid, stat and uid, nearest first, short of init."""
        for _ in range(MAX_ANCESTORS):
            pid = stat.parent
            if pid <= 1 or not (parent := self.host.proc.stat(pid)):
                return
            yield pid, parent, self.host.proc.uid(pid)
            stat = parent

    def descends_from(self, process: Process, daemon: str) -> bool:
        """Whether this daemon is an ancestor. It must run as root, since anyone can name a program."""
        return any(uid == 0 and stat.comm == daemon for _, stat, uid in self.ancestors(process.stat))

    def process(self, pid: int, stat: Stat) -> Process:
        """Read a process, taking from its parents what it does not show itself."""
        uid, cgroups = self.host.proc.uid(pid), self.host.proc.cgroups(pid)
        invocation = self.invocation(pid, stat)
        environ, program, package = invocation.environ, invocation.program, invocation.package
        # What a title has overwritten, or multiprocessing left out, the parents still have.
        working = invocation.retitled or program.worker
        for parent, parent_stat, parent_uid in self.ancestors(stat) if working else ():
            if parent_uid != uid or not (working or environ is None):
                break
            inherited = self.invocation(parent, parent_stat)
            working = working and invocation.works_for(inherited)
            if working or environ is None:
                package = inherited.package or package
            if working:
                program, invocation = inherited.program, inherited
            if environ is None:
                environ = inherited.environ
        program = program if program.name else Program(stat.comm)
        return Process(pid, stat, uid, cgroups, environ or {}, program, package)
