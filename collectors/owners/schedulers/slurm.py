"""Slurm: cgroup v1, v2 and SLUID paths, and nodes that run without its cgroup plugins."""

import re

from ..claims import AUTHORITY, PLACEHOLDER, SCRIPT, TRUSTED_PREFIX, Claim, Place, whole_number
from ..devices import listed, uuids_in
from ..host import HostReader, Process
from .slurm_config import slurm_config

_V1 = re.compile(rf"({TRUSTED_PREFIX}/slurm(?:_[^/]+)?/uid_(\d{{1,10}})/job_(\d+))(?:/|$)")
_V2 = re.compile(
    rf"({TRUSTED_PREFIX}(?:/[^/]+\.slice)*/(?:[^/]+_)?slurmstepd\.scope/(?:job_(\d+)|(s[0-9A-Z]{{13}})))(?:/|$)"
)
_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")
_STEP = re.compile(r"/step_(\w+)")
SERVICES = ("slurmd",)
OWN_PROGRAMS = ("slurmstepd", "sleep")  # what Slurm itself keeps in a job's cgroup


def locate(path: str) -> Place | None:
    """Return the Slurm job that a cgroup path belongs to, if any."""
    if found := _V1.match(path):
        return Place("slurm", found[3], found[1], int(found[2]))
    if found := _V2.match(path):
        return Place("slurm", found[2] or found[3], found[1])
    return None


def adopt(process: Process, reader: HostReader, in_service: bool) -> str:
    """Return the job of a process that Slurm started outside any job's cgroup, or "".

    A variable alone proves nothing.
    """
    claimed = process.environ.get("SLURM_JOB_ID", "")
    if not claimed and not in_service:
        return ""
    return _number_in_title(process, reader) or (claimed if in_service and claimed.isdecimal() else "")


def describe(claim: Claim, process: Process, reader: HostReader) -> None:
    """Add the job's cluster, name, account, alias and GPUs to the claim."""
    environ, job = process.environ, claim.place.job
    step = next((found[1] for path in process.cgroups if (found := _STEP.search(path))), "")
    claim.note(step=step)
    claim.offer("cluster", slurm_config(reader).cluster, "ClusterName in slurm.conf")
    if not job.isdecimal():
        job = _number_of_sluid(claim, process, reader)
    group = _het_group(environ, job)
    if group is None and environ.get("SLURM_JOB_ID") != job:
        return  # the variables are another job's
    name = environ.get(f"SLURM_JOB_NAME_HET_GROUP_{group}") or environ.get("SLURM_JOB_NAME")
    claim.offer_job_name(name, "SLURM_JOB_NAME")
    claim.offer("team", environ.get("SLURM_JOB_ACCOUNT"), "SLURM_JOB_ACCOUNT")
    claim.offer("cluster", environ.get("SLURM_CLUSTER_NAME"), "SLURM_CLUSTER_NAME", PLACEHOLDER)
    claim.note(
        account=environ.get("SLURM_JOB_ACCOUNT"), attempt=whole_number(environ.get("SLURM_RESTART_COUNT"))
    )
    _add_alias(claim, environ, group)
    _add_gpus(claim, environ, step)


def _number_in_title(process: Process, reader: HostReader) -> str:
    """slurmstepd runs as root, so no user can edit its title."""
    for pid, stat, uid in ((process.pid, process.stat, process.uid), *reader.ancestors(process.stat)):
        if uid == 0 and (found := _TITLE.match(reader.invocation(pid, stat).step_title)):
            return found[1]
    return ""


def _number_of_sluid(claim: Claim, process: Process, reader: HostReader) -> str:
    sluid = claim.place.job
    claim.note(sluid=sluid)
    claim.facts.pop("job")
    claim.offer("job", sluid, f"cgroup {claim.place.cgroup}", SCRIPT)
    if number := _number_in_title(process, reader):
        claim.offer("job", number, "the title of its slurmstepd", AUTHORITY)
    elif process.environ.get("SLURM_JOB_SLUID") == sluid:
        number = str(whole_number(process.environ.get("SLURM_JOB_ID")) or "")
        claim.offer("job", number, f"SLURM_JOB_ID, beside the SLUID of cgroup {claim.place.cgroup}")
    return number


def _het_group(environ: dict[str, str], job: str) -> str | None:
    prefix = "SLURM_JOB_ID_HET_GROUP_"
    groups = (
        name.removeprefix(prefix) for name in environ if name.startswith(prefix) and environ[name] == job
    )
    return next(groups, None)


def _add_alias(claim: Claim, environ: dict[str, str], group: str | None) -> None:
    array, task = (whole_number(environ.get(f"SLURM_ARRAY_{part}_ID")) for part in ("JOB", "TASK"))
    leader = whole_number(environ.get("SLURM_JOB_ID_HET_GROUP_0"))
    if group is not None and leader:
        claim.offer("alias", f"{leader}+{group}", f"SLURM_JOB_ID_HET_GROUP_{group}")
        claim.note(parent=str(leader))
    elif array and task is not None:
        claim.offer("alias", f"{array}_{task}", "SLURM_ARRAY_JOB_ID and SLURM_ARRAY_TASK_ID")
        claim.note(parent=str(array))


def _add_gpus(claim: Claim, environ: dict[str, str], step: str) -> None:
    # srun copies the batch script's SLURM_JOB_GPUS to the other nodes, whose numbers may differ.
    copied = step.isdecimal() and environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
    of_job = [] if copied else listed(environ.get("SLURM_JOB_GPUS"))
    numbers = of_job or listed(environ.get("SLURM_STEP_GPUS"))
    # CUDA_VISIBLE_DEVICES restarts at 0 in each job, so only its UUIDs mean anything.
    uuids = uuids_in(environ.get("CUDA_VISIBLE_DEVICES"))
    gpus = uuids if len(uuids) >= len(numbers) else (*uuids, *(f"slurm:{number}" for number in numbers))
    claim.job_gpus, claim.step_gpus = (gpus, ()) if of_job else ((), gpus)
    claim.shares_gpus = "SLURM_SHARDS_ON_NODE" in environ
