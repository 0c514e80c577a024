"""Slurm: cgroup v1, v2 and SLUID paths, and nodes that run without its cgroup plugins."""

import re

from ...procfs import list_folder
from ..claims import AUTHORITY, PLACEHOLDER, SCRIPT, TRUSTED_PREFIX, Claim, Place, whole_number
from ..devices import listed, uuids_in
from ..host import HostReader, Process
from .slurm_arrays import NO_ALIAS, variables_inherited
from .slurm_config import cluster_name

_V1 = re.compile(rf"({TRUSTED_PREFIX}/slurm(?:_[^/]+)?/uid_(\d{{1,10}})/job_(\d+))(?:/|$)")
_V2 = re.compile(
    rf"({TRUSTED_PREFIX}(?:/[^/]+\.slice)*/(?:[^/]+_)?slurmstepd\.scope/(?:job_(\d+)|(s[0-9A-Z]{{13}})))(?:/|$)"
)
_TITLE = re.compile(r"slurmstepd: \[(\d+)\.(\w*)")
_STEP = re.compile(r"/step_(\w+)")
_FIRST_STEPS = ("batch", "interactive")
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
    return _title(process, reader)[0] or (claimed if in_service and claimed.isdecimal() else "")


def describe(claim: Claim, process: Process, reader: HostReader) -> None:
    """Add the job's cluster, name, account, alias and GPUs to the claim."""
    environ, job = process.environ, claim.place.job
    step = next((found[1] for path in process.cgroups if (found := _STEP.search(path))), "")
    step = step or _title(process, reader)[1]
    claim.note(step=step)
    claim.offer("cluster", cluster_name(reader, claim.place), "ClusterName in slurm.conf")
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
    if group is not None:
        _add_component_alias(claim, environ, group)
    elif job.isdecimal():
        _add_task_alias(claim, process, int(job), step, reader)
    _add_gpus(claim, environ, step, reader)


def _title(process: Process, reader: HostReader) -> tuple[str, str]:
    """Read the job and the step in the title of a process's slurmstepd, which no user can edit."""
    for pid, stat, uid in ((process.pid, process.stat, process.uid), *reader.ancestors(process.stat)):
        if uid == 0 and (found := _TITLE.match(reader.invocation(pid, stat).step_title)):
            return found[1], found[2]
    return "", ""


def _number_of_sluid(claim: Claim, process: Process, reader: HostReader) -> str:
    sluid = claim.place.job
    claim.note(sluid=sluid)
    claim.facts.pop("job")
    claim.offer("job", sluid, f"cgroup {claim.place.cgroup}", SCRIPT)
    if number := _title(process, reader)[0]:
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


def _add_component_alias(claim: Claim, environ: dict[str, str], group: str) -> None:
    if leader := whole_number(environ.get("SLURM_JOB_ID_HET_GROUP_0")):
        claim.offer("alias", f"{leader}+{group}", f"SLURM_JOB_ID_HET_GROUP_{group}")


def _add_task_alias(claim: Claim, process: Process, job: int, step: str, reader: HostReader) -> None:
    array, task = (whole_number(process.environ.get(f"SLURM_ARRAY_{part}_ID")) for part in ("JOB", "TASK"))
    if not array or task is None:
        return
    proc, key = reader.host.proc, ("process", process.pid, process.stat.start, "array")
    # One task keeps the array's own number, and that leaves no doubt.
    doubtful = job != array and step == "batch"
    if doubtful and reader.read_bounded(key, lambda: variables_inherited(proc, process.pid, array, task)):
        claim.facts["alias"] = NO_ALIAS
    else:
        claim.offer("alias", f"{array}_{task}", "SLURM_ARRAY_JOB_ID and SLURM_ARRAY_TASK_ID")


def _add_gpus(claim: Claim, environ: dict[str, str], step: str, reader: HostReader) -> None:
    # A step sets one of the two (`gres_common_gpu_set_env`), and has the other from whatever started it.
    of_job, of_step = listed(environ.get("SLURM_JOB_GPUS")), listed(environ.get("SLURM_STEP_GPUS"))
    if step in _FIRST_STEPS:
        of_step = []
    elif step.isdecimal() and not (set(of_step) <= set(of_job) and _began_here(claim.place, environ, reader)):
        of_job = []
    numbers = of_job or of_step
    # CUDA_VISIBLE_DEVICES restarts at 0 in each job, so only its UUIDs mean anything.
    visible = listed(environ.get("CUDA_VISIBLE_DEVICES"))
    uuids = uuids_in(environ.get("CUDA_VISIBLE_DEVICES"))
    if len(visible) == len(numbers):  # Slurm lists the same GPUs in the same order in both
        numbers = [number for number, name in zip(numbers, visible, strict=True) if name not in uuids]
    elif len(uuids) > len(numbers):
        numbers = []
    gpus = (*uuids, *(f"slurm:{number}" for number in numbers))
    claim.job_gpus, claim.step_gpus = (gpus, ()) if of_job else ((), gpus)
    claim.shares_gpus = "SLURM_SHARDS_ON_NODE" in environ
    claim.node = environ.get("SLURMD_NODENAME", "")


def _began_here(place: Place, environ: dict[str, str], reader: HostReader) -> bool:
    """Whether a step's SLURM_JOB_GPUS can be this job's on this node. srun copies it from anywhere."""
    if environ.get("SLURM_JOB_NUM_NODES", "1") != "1":
        return False
    folders = (reader.host.path(f"/sys/fs/cgroup{hierarchy}{place.cgroup}") for hierarchy in ("", "/freezer"))
    steps = {name[5:] for folder in folders for name in list_folder(folder) if name.startswith("step_")}
    return not steps or not steps.isdisjoint(_FIRST_STEPS)
