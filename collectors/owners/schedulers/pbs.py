"""OpenPBS and PBS Professional."""

import re

from ...procfs import read_text
from ..claims import TRUSTED_PREFIX, Claim, Place
from ..devices import uuids_in
from ..host import HostReader, Process

_ID = r"\d+(?:\[\d+\])?(?:\.[\w.-]+)?"
_PATH = re.compile(rf"({TRUSTED_PREFIX}/(?:[^/]+\.service/jobid|pbspro|pbs_jobs)/({_ID}))(?:/|$)")
_SERVER = re.compile(r"^PBS_SERVER=(\S+)", re.MULTILINE)
SERVICES = ("pbs", "pbs_mom")


def locate(path: str) -> Place | None:
    """Return the PBS job that a cgroup path belongs to, if any."""
    return Place("pbs", found[2], found[1]) if (found := _PATH.match(path)) else None


def adopt(process: Process, reader: HostReader, in_service: bool) -> str:
    """Return the job of a process that PBS started outside any job's cgroup, or ""."""
    job = process.environ.get("PBS_JOBID", "")
    return job if re.fullmatch(_ID, job) and (in_service or reader.descends_from(process, "pbs_mom")) else ""


def describe(claim: Claim, process: Process, reader: HostReader) -> None:
    """Add the job's cluster, name, account and GPUs to the claim."""
    environ = process.environ
    config = reader.read_bounded(
        ("file", "pbs.conf"), lambda: read_text(reader.host.path("/etc/pbs.conf")), keep=600
    )
    if server := _SERVER.search(config or ""):
        claim.offer("cluster", server[1], "PBS_SERVER in /etc/pbs.conf")
    number, dot, _ = claim.place.job.partition(".")
    claim.offer("alias", dot and number, "the job's id without its server")
    if environ.get("PBS_JOBID") == claim.place.job:
        claim.offer_job_name(environ.get("PBS_JOBNAME"), "PBS_JOBNAME")
        claim.offer("team", environ.get("PBS_ACCOUNT"), "PBS_ACCOUNT")
        claim.note(account=environ.get("PBS_ACCOUNT"), parent=environ.get("PBS_ARRAY_ID"))
        claim.job_gpus = uuids_in(environ.get("CUDA_VISIBLE_DEVICES"))
