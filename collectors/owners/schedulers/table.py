"""The table of schedulers, and the function that turns a process into its claim.

The cgroup gives identity; the environment only adds names.
"""

import functools
import re

from msgspec.structs import replace

from ..claims import AUTHORITY, PLACEHOLDER, SCHEDULER, SCRIPT, TRACKER, Claim, Fact, Place
from ..host import HostReader, Process
from ..variables import OVERRIDES, TRACKERS
from . import docker, kubernetes, lsf, pbs, podman, shell, slurm, systemd

NO_SCHEDULER = "none"
BATCH = {"slurm": slurm, "pbs": pbs, "lsf": lsf}
_RUNTIMES = {"docker": docker, "podman": podman}
# The first that knows a process owns it: Slurm inside a pod, and a pod inside a container.
_SCHEDULERS = {**BATCH, "kubernetes": kubernetes, **_RUNTIMES, "systemd": systemd}

_BATCH_SERVICES = {service: name for name, module in BATCH.items() for service in module.SERVICES}
_USER_FOLDER = re.compile(r"(?:/\.\.)*(?:/user\.slice)?/user[@-](\d{1,10})\.(?:service|slice)/")
_INSIDE_SERVICE = re.compile(
    r"\.slice/(?!(?:containerd|crio|docker|kubelet|k[03]s|rke2|snap\.)[^/]*/)[^/]+\.service/"
)
_FIRST_HUMAN_UID = 1000


@functools.lru_cache(maxsize=256)
def locate(cgroups: tuple[str, ...]) -> Place | None:
    """Return the job that a process's cgroups belong to, by the first scheduler that knows one."""
    for name, module in _SCHEDULERS.items():
        for path in cgroups:
            if (place := module.locate(path)) and (place := _genuine(place, path)):
                batch = name == "systemd" and _BATCH_SERVICES.get(systemd.service_name(place.job))
                return Place(batch, "") if batch else place
    return None


def _genuine(place: Place, path: str) -> Place | None:
    """Return as much of a place as can be believed.

    Users, and services that were delegated their cgroup, can make any folder under their own.
    """
    if user := _USER_FOLDER.match(path):
        return replace(place, uid=int(user[1])) if place.scheduler in _RUNTIMES else None
    return None if _INSIDE_SERVICE.search(place.cgroup or path) else place


def claim_of(process: Process, reader: HostReader) -> Claim:
    """Work out a process's job, and all the names that the process shows for it."""
    place = locate(process.cgroups)
    if place and place.scheduler not in BATCH and place == locate(reader.host.own_cgroups):
        place = None  # seen from inside, a container, pod or service is the whole host
    evidence = f"cgroup {place.cgroup or place.job}" if place else ""
    if not place or not place.job:
        place, evidence = _outside_job_cgroups(process, reader, place.scheduler if place else "")
    claim = new_claim(place, evidence, reader)
    if module := _SCHEDULERS.get(place.scheduler):
        module.describe(claim, process, reader)
    if place.scheduler in BATCH:
        claim.note(
            pod_uid=next((pod.job for path in process.cgroups if (pod := kubernetes.locate(path))), None)
        )
    if place.uid is None and process.uid is not None:
        _add_process_user(claim, process.uid, reader)
    _add_names(claim, process)
    return claim


def new_claim(place: Place, evidence: str, reader: HostReader) -> Claim:
    """Start a claim with what follows from the place alone."""
    claim = Claim(place=place)
    claim.offer(
        "scheduler",
        place.scheduler,
        "no job's cgroup holds it" if place.scheduler == NO_SCHEDULER else evidence,
    )
    claim.offer("job", place.job, evidence)
    claim.offer("cluster", reader.host.settings.cluster, "the cluster setting", AUTHORITY)
    if place.uid is not None:
        _add_user(claim, place.uid, reader, AUTHORITY)
    return claim


def _outside_job_cgroups(process: Process, reader: HostReader, service: str) -> tuple[Place, str]:
    """Find the place of a process in no job's cgroup, and the evidence.

    The uid is part of the place, so a false job number cannot join another user's job.
    """
    for name, module in BATCH.items():
        if job := module.adopt(process, reader, service == name):
            return Place(name, job, uid=process.uid or None), f"it was started by {name}'s daemon"
    launch, evidence = shell.launch_id(process, reader)
    return Place(NO_SCHEDULER, launch, uid=process.uid), evidence


def _add_process_user(claim: Claim, uid: int, reader: HostReader) -> None:
    scheduler = claim.place.scheduler
    if scheduler in BATCH:
        _add_user(claim, uid, reader, SCHEDULER if uid else PLACEHOLDER)  # the step daemon is root
    elif scheduler == "systemd" and uid:
        _add_user(claim, uid, reader, SCHEDULER)
    elif scheduler in _RUNTIMES and uid >= _FIRST_HUMAN_UID and reader.account(uid):
        _add_user(claim, uid, reader, SCHEDULER)  # run with --user; other uids are the image's own


def _add_user(claim: Claim, uid: int, reader: HostReader, strength: int) -> None:
    if account := reader.account(uid):
        claim.offer("user", account[0], f"uid {uid}", strength)
    else:
        claim.offer("user", str(uid), f"uid {uid}, which has no known name", max(PLACEHOLDER, strength - 1))


def _add_names(claim: Claim, process: Process) -> None:
    environ, program = process.environ, process.program
    for name in TRACKERS if claim.place.scheduler != NO_SCHEDULER else ():
        claim.offer("workflow", environ.get(name), name, TRACKER)
    # Until the job uses a GPU, only a script says what it is for: any program may be an editor.
    strength = SCRIPT if program.script and not program.generic else PLACEHOLDER
    kind = "script" if program.script else "program"
    if not (claim.place.scheduler == "slurm" and process.uid == 0 and program.name in slurm.OWN_PROGRAMS):
        claim.offer("workflow", program.name, f"the {kind} of process {process.pid}", strength)
    if package := process.package:
        claim.offer("package", package.value, package.evidence, package.strength)
    claim.overrides = {
        field: Fact(environ[name], name) for field, name in OVERRIDES.items() if environ.get(name, "").strip()
    }
