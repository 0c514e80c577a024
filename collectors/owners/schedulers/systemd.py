"""System services."""

import re

from ..claims import AUTHORITY, Claim, Place
from ..host import HostReader, Process
from .shell import short_id

_PATH = re.compile(r"((?:/\.\.)*(?:/[^/]+\.slice)+/([^/]+\.service))(?:/|$)")
# These start other people's work, so their name says nothing about it.
_HOSTS_OTHERS = re.compile(
    r"sshd?|dropbear|tailscaled|crond?|atd|anacron|(serial-|console-)?getty|rc-local|cloud-final|supervisord?"
    r"|containerd|docker|jupyterhub|gdm|lightdm|sddm|xrdp.*|run-[a-z][0-9a-f]+(-i\d+)?|condor|sge.*"
    r"|.*amazon-ssm-agent|google-startup-scripts|walinuxagent|actions\.runner\..*|gitlab-runner|jenkins"
)


def locate(path: str) -> Place | None:
    """Return the service that a cgroup path belongs to, unless it is one that starts other people's work."""
    found = _PATH.match(path)
    if not found or _HOSTS_OTHERS.fullmatch(service_name(found[2])):
        return None
    return Place("systemd", found[2], found[1])


def service_name(unit: str) -> str:
    """Return a unit's name without its instance and suffix."""
    return unit.removesuffix(".service").partition("@")[0]


def describe(claim: Claim, process: Process, reader: HostReader) -> None:
    """Add the service's name, and an id for this run of it, to the claim."""
    unit = claim.place.job
    # The same unit runs on many hosts and many times, so a run is known by the unit's first process.
    first = process.stat
    for pid, stat, _ in reader.ancestors(process.stat):
        if claim.place not in map(locate, reader.host.proc.cgroups(pid)):
            break
        first = stat
    run = short_id(reader.host.settings.host, reader.host.boot_id, unit, first.start)
    claim.offer("job", run, "this run of the service", AUTHORITY)
    claim.offer("alias", unit, f"cgroup {claim.place.cgroup}")
    claim.offer("workflow", service_name(unit), "the name of its systemd service")
