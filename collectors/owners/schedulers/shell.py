"""Outside any scheduler, a job is one launch: a process with the ranks and workers that it started."""

import hashlib

from ....core.times import DAY
from ...procfs import TICKS_PER_SECOND, Stat
from ..claims import whole_number
from ..host import HostReader, Process
from ..programs import LAUNCHERS, SHELLS

_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "TORCHELASTIC_RUN_ID")


def short_id(*parts: object) -> str:
    """Hash the parts to 12 hexadecimal digits."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=6).hexdigest()


def launch_id(process: Process, reader: HostReader) -> tuple[str, str]:
    """Return the id of the launch that a process belongs to, and the evidence."""
    host, environ = reader.host, process.environ
    pid, stat = _first_process(process, reader)
    world, local = whole_number(environ.get("WORLD_SIZE")), whole_number(environ.get("LOCAL_WORLD_SIZE"))
    if world and local and world > local and "MASTER_ADDR" in environ:
        # Hosts share nothing but the rendezvous, which a later launch may use again: hence the day.
        day = (host.boot_time + stat.start // TICKS_PER_SECOND) // DAY
        rendezvous = [environ.get(name) for name in _RENDEZVOUS]
        return short_id(rendezvous, process.program.name, day), "its torchrun rendezvous"
    launch = short_id(host.settings.host, host.boot_id, pid, stat.start, process.program.name)
    return launch, f"the launch of process {pid}"


def _first_process(process: Process, reader: HostReader) -> tuple[int, Stat]:
    first = process.pid, process.stat
    invocation = reader.invocation(*first)
    for pid, stat, uid in reader.ancestors(process.stat):
        if uid != process.uid:
            break
        parent = reader.invocation(pid, stat)
        name = parent.program.name
        forked = name == process.program.name and not parent.program.generic
        is_rank = invocation.environ is not None and "LOCAL_RANK" in invocation.environ and name not in SHELLS
        if not (forked or is_rank or invocation.works_for(parent) or name in LAUNCHERS):
            break
        first, invocation = (pid, stat), parent
    return first
